<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>ostraca</groupId>
    <artifactId>scenarios</artifactId>
    <version>0</version>
  </parent>
  <artifactId>hbase-scenario</artifactId>

  <properties>
    <!-- HBase uses annotations that it does not ship. -->
    <lints>all,-classfile</lints>
  </properties>

  <dependencies>
    <dependency>
      <groupId>com.google.cloud.bigtable</groupId>
      <artifactId>bigtable-hbase-2.x-hadoop</artifactId>
      <version>2.15.6</version>
    </dependency>
  </dependencies>

  <build>
    <resources>
      <resource>
        <directory>settings</directory>
      </resource>
    </resources>
  </build>
</project>
