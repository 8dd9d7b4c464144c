<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>ostraca</groupId>
    <artifactId>scenarios</artifactId>
    <version>0</version>
  </parent>
  <artifactId>spark-scenario</artifactId>

  <!-- The connector needs the SLF4J 1 that comes with it, which Spark 4 lacks. -->
  <dependencies>
    <dependency>
      <groupId>com.google.cloud.spark.bigtable</groupId>
      <artifactId>spark-bigtable_2.13</artifactId>
      <version>0.4.0</version>
    </dependency>
  </dependencies>
</project>
