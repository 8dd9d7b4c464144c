//! Generates the gRPC services, with no `protoc`. An RPC that is not listed here is answered
//! with UNIMPLEMENTED.

use tonic_build::manual::{Builder, Method, Service};

/// The name, request type and response type of each RPC. A `*` marks a stream.
type Rpcs = [(&'static str, &'static str, &'static str)];

const DATA: &Rpcs = &[
    ("ReadRows", "ReadRowsRequest", "*Encoded"),
    ("SampleRowKeys", "SampleRowKeysRequest", "*SampleRowKeysResponse"),
    ("MutateRow", "MutateRowRequest", "MutateRowResponse"),
    ("MutateRows", "MutateRowsRequest", "*MutateRowsResponse"),
    ("CheckAndMutateRow", "CheckAndMutateRowRequest", "CheckAndMutateRowResponse"),
    ("ReadModifyWriteRow", "ReadModifyWriteRowRequest", "ReadModifyWriteRowResponse"),
    ("PingAndWarm", "PingAndWarmRequest", "PingAndWarmResponse"),
    ("GetClientConfiguration", "Empty", "ClientConfiguration"),
];

const TABLE_ADMIN: &Rpcs = &[
    ("CreateTable", "CreateTableRequest", "Table"),
    ("GetTable", "GetTableRequest", "Table"),
    ("ListTables", "ListTablesRequest", "ListTablesResponse"),
    ("UpdateTable", "UpdateTableRequest", "Operation"),
    ("DeleteTable", "DeleteTableRequest", "Empty"),
    ("UndeleteTable", "UndeleteTableRequest", "Operation"),
    ("ModifyColumnFamilies", "ModifyColumnFamiliesRequest", "Table"),
    ("DropRowRange", "DropRowRangeRequest", "Empty"),
    (
        "GenerateConsistencyToken",
        "GenerateConsistencyTokenRequest",
        "GenerateConsistencyTokenResponse",
    ),
    ("CheckConsistency", "CheckConsistencyRequest", "CheckConsistencyResponse"),
    ("CreateBackup", "CreateBackupRequest", "Operation"),
    ("CopyBackup", "CopyBackupRequest", "Operation"),
    ("GetBackup", "GetBackupRequest", "Backup"),
    ("ListBackups", "ListBackupsRequest", "ListBackupsResponse"),
    ("UpdateBackup", "UpdateBackupRequest", "Backup"),
    ("DeleteBackup", "DeleteBackupRequest", "Empty"),
    ("RestoreTable", "RestoreTableRequest", "Operation"),
];

const INSTANCE_ADMIN: &Rpcs = &[
    ("CreateInstance", "CreateInstanceRequest", "Operation"),
    ("GetInstance", "GetInstanceRequest", "Instance"),
    ("ListInstances", "ListInstancesRequest", "ListInstancesResponse"),
    ("UpdateInstance", "Instance", "Instance"),
    ("PartialUpdateInstance", "PartialUpdateInstanceRequest", "Operation"),
    ("DeleteInstance", "DeleteInstanceRequest", "Empty"),
    ("CreateCluster", "CreateClusterRequest", "Operation"),
    ("GetCluster", "GetClusterRequest", "Cluster"),
    ("ListClusters", "ListClustersRequest", "ListClustersResponse"),
    ("UpdateCluster", "Cluster", "Operation"),
    ("PartialUpdateCluster", "PartialUpdateClusterRequest", "Operation"),
    ("DeleteCluster", "DeleteClusterRequest", "Empty"),
    ("CreateAppProfile", "CreateAppProfileRequest", "AppProfile"),
    ("GetAppProfile", "GetAppProfileRequest", "AppProfile"),
    ("ListAppProfiles", "ListAppProfilesRequest", "ListAppProfilesResponse"),
    ("UpdateAppProfile", "UpdateAppProfileRequest", "Operation"),
    ("DeleteAppProfile", "DeleteAppProfileRequest", "Empty"),
    ("ListHotTablets", "ListHotTabletsRequest", "ListHotTabletsResponse"),
];

const OPERATIONS: &Rpcs = &[
    ("GetOperation", "GetOperationRequest", "Operation"),
    ("ListOperations", "ListOperationsRequest", "ListOperationsResponse"),
    ("WaitOperation", "WaitOperationRequest", "Operation"),
    ("CancelOperation", "CancelOperationRequest", "Empty"),
    ("DeleteOperation", "DeleteOperationRequest", "Empty"),
];

const FLIGHT: &Rpcs = &[
    ("GetSchema", "FlightDescriptor", "SchemaResult"),
    ("GetFlightInfo", "FlightDescriptor", "FlightInfo"),
    ("DoGet", "Ticket", "*FlightData"),
    ("DoPut", "*FlightData", "*PutResult"),
    ("DoAction", "Action", "*ActionResult"),
    ("ListActions", "Empty", "*ActionType"),
];

const MASTER: &Rpcs = &[
    ("Join", "JoinRequest", "Registration"),
    ("RequestTablets", "Incarnation", "Empty"),
    ("HandOver", "Incarnation", "Empty"),
    ("Commit", "CommitRequest", "CommitAnswer"),
    ("Report", "Loads", "Empty"),
    ("ChangeLayout", "LayoutByName", "Empty"),
    ("StepLoad", "LoadByName", "Number"),
    ("Drain", "DrainRequest", "Empty"),
    ("ChangeCatalog", "CatalogChange", "Tables"),
    ("FindTables", "TableQuery", "Tables"),
    ("FindRecords", "Prefix", "Records"),
    ("RunOnTable", "CommandByName", "Empty"),
    ("CollectGarbage", "Empty", "Collected"),
    ("GetStatus", "GetStatusRequest", "ClusterStatus"),
    ("GetHeat", "Empty", "Heat"),
];

const TABLET_SERVER: &Rpcs = &[
    ("Host", "Opaque", "Empty"),
    ("Run", "CommandOrder", "Obeyed"),
    ("Reshape", "ReshapeOrder", "Done"),
    ("Hold", "HoldOrder", "Tenures"),
    ("EndHold", "Number", "Empty"),
    ("Ping", "Empty", "Empty"),
    ("FilesInUse", "Empty", "FileIds"),
    ("GetStatus", "Empty", "ServerReport"),
];

const NODE: &Rpcs = &[
    ("Locate", "ServedName", "Routes"),
    ("Ping", "Empty", "Empty"),
    ("GetCalls", "Empty", "AllCallCounts"),
];

const HEALTH: &Rpcs = &[
    ("Check", "HealthCheckRequest", "HealthCheckResponse"),
    ("Watch", "HealthCheckRequest", "*HealthCheckResponse"),
];

const ROWS: &Rpcs = &[
    ("ReadPipe", "*Call", "*Answer"),
    ("WritePipe", "*Call", "*Answer"),
    ("Scan", "Call", "*Page"),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut paths = Vec::new();
    let mut service = |name: &str, module, codec, rpcs: &Rpcs| {
        paths.extend(rpcs.iter().map(|(route, ..)| format!("/{name}/{route}")));
        service(name, module, codec, rpcs)
    };
    Builder::new().build_transport(false).compile(&[
        service("grpc.health.v1.Health", "health", "Protobuf", HEALTH),
        service("google.bigtable.v2.Bigtable", "data", "Protobuf", DATA),
        service("google.bigtable.admin.v2.BigtableTableAdmin", "admin", "Protobuf", TABLE_ADMIN),
        service(
            "google.bigtable.admin.v2.BigtableInstanceAdmin",
            "admin",
            "Protobuf",
            INSTANCE_ADMIN,
        ),
        service("google.longrunning.Operations", "admin", "Protobuf", OPERATIONS),
        service("arrow.flight.protocol.FlightService", "flight", "Protobuf", FLIGHT),
        service("ostraca.control.Master", "control", "Cbor", MASTER),
        service("ostraca.control.TabletServer", "control", "Cbor", TABLET_SERVER),
        service("ostraca.control.Node", "control", "Cbor", NODE),
        service("ostraca.rows.Rows", "rows", "Protobuf", ROWS),
    ]);

    println!("cargo::rerun-if-changed=ostraca.proto");
    let own = protox::compile(["ostraca.proto"], ["."])?;
    for service in own.file.iter().flat_map(|file| &file.service) {
        paths.extend(
            service
                .method
                .iter()
                .map(|method| format!("/ostraca.v1.{}/{}", service.name(), method.name())),
        );
    }
    std::fs::write(std::env::var("OUT_DIR")? + "/paths.rs", format!("&{paths:?}"))?;
    tonic_prost_build::configure()
        .build_transport(false)
        .codec_path("crate::codec::Protobuf")
        .message_attribute(".", "#[derive(serde::Serialize, serde::Deserialize)]")
        .enum_attribute("Motion", "#[derive(serde::Serialize, serde::Deserialize)]")
        .compile_fds(own)?;
    Ok(())
}

fn service(full_name: &str, module: &str, codec: &str, rpcs: &Rpcs) -> Service {
    let (package, name) = full_name.rsplit_once('.').expect("a service has a package");
    let mut service = Service::builder().package(package).name(name);
    for (route, request, response) in rpcs {
        let mut method = Method::builder()
            .name(heck::AsSnakeCase(route).to_string())
            .route_name(route)
            .input_type(format!("crate::{module}::{}", request.trim_start_matches('*')))
            .output_type(format!("crate::{module}::{}", response.trim_start_matches('*')))
            .codec_path(format!("crate::codec::{codec}"));
        if request.starts_with('*') {
            method = method.client_streaming();
        }
        if response.starts_with('*') {
            method = method.server_streaming();
        }
        service = service.method(method.build());
    }
    service.build()
}
