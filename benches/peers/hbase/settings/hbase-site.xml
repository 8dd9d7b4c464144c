<configuration>
  <property><name>hbase.tmp.dir</name><value>${bench.folder}</value></property>
  <property><name>hbase.rootdir</name><value>file://${bench.folder}/store</value></property>
  <!-- Everything listens on loopback. -->
  <property><name>hbase.zookeeper.quorum</name><value>127.0.0.1</value></property>
  <property><name>hbase.zookeeper.property.clientPort</name><value>${bench.port}</value></property>
  <property><name>hbase.master.hostname</name><value>localhost</value></property>
  <property><name>hbase.master.ipc.address</name><value>127.0.0.1</value></property>
  <property><name>hbase.master.port</name><value>0</value></property>
  <property><name>hbase.master.info.port</name><value>-1</value></property>
  <property><name>hbase.unsafe.regionserver.hostname</name><value>localhost</value></property>
  <property><name>hbase.regionserver.ipc.address</name><value>127.0.0.1</value></property>
  <property><name>hbase.regionserver.port</name><value>0</value></property>
  <property><name>hbase.regionserver.info.port</name><value>-1</value></property>
  <!-- Hadoop's default local file system ignores hsync. -->
  <property><name>fs.file.impl</name><value>org.apache.hadoop.fs.RawLocalFileSystem</value></property>
  <property><name>hbase.unsafe.stream.capability.enforce</name><value>false</value></property>
  <property><name>hbase.wal.provider</name><value>filesystem</value></property>
  <property><name>hbase.wal.hsync</name><value>${bench.hsync}</value></property>
  <!-- The heap is twice the memory given, so these are the usual 40% of that each. -->
  <property><name>hfile.block.cache.size</name><value>0.2</value></property>
  <property><name>hbase.regionserver.global.memstore.size</name><value>0.2</value></property>
  <!-- A handler for each call in flight, and writers that wait rather than fail. -->
  <property><name>hbase.regionserver.handler.count</name><value>64</value></property>
  <property><name>hbase.hstore.blockingStoreFiles</name><value>100</value></property>
  <property><name>hbase.client.pause</name><value>20</value></property>
  <property><name>hbase.client.retries.number</name><value>100</value></property>
  <property><name>hbase.master.hfilecleaner.ttl</name><value>1000</value></property>
  <property><name>hbase.master.logcleaner.ttl</name><value>1000</value></property>
  <property><name>hbase.master.cleaner.interval</name><value>10000</value></property>
</configuration>
