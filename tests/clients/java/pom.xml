<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>ostraca</groupId>
    <artifactId>scenarios</artifactId>
    <version>0</version>
  </parent>
  <artifactId>java-scenario</artifactId>

  <dependencies>
    <dependency>
      <groupId>com.google.cloud</groupId>
      <artifactId>google-cloud-bigtable</artifactId>
      <version>2.84.0</version>
    </dependency>
  </dependencies>
</project>
