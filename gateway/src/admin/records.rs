//! Instances, clusters and app profiles. They are descriptions that the catalog keeps for
//! programs that expect them, and have no effect on how data is served.
//!
//! Programs written for the emulator never create an instance. So every instance exists, with
//! one cluster and a default profile, until a program describes its own.

use ostraca_model::access::Caller;
use ostraca_model::{CatalogChange, Error, RecordChange, Result, TableName};
use ostraca_proto::Repeat;
use ostraca_proto::admin::*;
use ostraca_proto::control::MasterClient;
use prost::Message;

use crate::Gateway;

/// Splits `INSTANCE/collection/ID`.
pub fn split_child<'a>(name: &'a str, collection: &str) -> Result<(&'a str, &'a str)> {
    let parts = name
        .rsplit_once('/')
        .and_then(|(rest, id)| Some((rest.strip_suffix(collection)?.strip_suffix('/')?, id)));
    let (instance, id) = parts.filter(|(_, id)| !id.is_empty()).ok_or_else(|| {
        Error::invalid(format!(
            "\"{name:.200}\" is not of the form projects/PROJECT/instances/INSTANCE/{collection}/ID"
        ))
    })?;
    TableName::check_instance(instance).map(|()| (instance, id))
}

pub fn default_cluster_id(instance: &str) -> String {
    format!("{}-c1", id_of(instance))
}

pub fn ready_instance(name: String, wanted: Instance) -> Instance {
    let display_name =
        if wanted.display_name.is_empty() { id_of(&name).into() } else { wanted.display_name };
    let r#type = wanted.r#type.max(instance::Type::Production.into());
    Instance { name, display_name, r#type, state: instance::State::Ready.into(), ..wanted }
}

pub fn ready_cluster(name: String, wanted: Cluster) -> Cluster {
    let project = name.split("/instances/").next().unwrap_or_default();
    Cluster {
        location: if wanted.location.is_empty() {
            format!("{project}/locations/local")
        } else {
            wanted.location
        },
        state: cluster::State::Ready.into(),
        serve_nodes: wanted.serve_nodes.max(1),
        default_storage_type: wanted.default_storage_type.max(StorageType::Ssd.into()),
        name,
        ..wanted
    }
}

pub fn create(name: &str, record: &impl Message) -> RecordChange {
    RecordChange::Create(name.to_owned(), record.encode_to_vec().into())
}

pub fn put(name: &str, record: &impl Message) -> RecordChange {
    RecordChange::Put(name.to_owned(), record.encode_to_vec().into())
}

impl Gateway {
    pub(crate) async fn change_records(&self, changes: Vec<RecordChange>) -> Result<()> {
        self.change(CatalogChange::ChangeRecords(changes)).await.map(drop)
    }

    /// The records whose names are `prefix` and then text with no slash.
    pub(crate) async fn records<T: Message + Default>(&self, prefix: String) -> Result<Vec<T>> {
        let find =
            async |mut master: MasterClient, prefix: String| master.find_records(prefix).await;
        let found = self.ask_master(Repeat::Harmless, prefix.clone(), find).await?;
        let children = found.into_iter().filter(|(name, _)| !name[prefix.len()..].contains('/'));
        children
            .map(|(name, record)| T::decode(record).map_err(|fault| Error::damaged(name, fault)))
            .collect()
    }

    pub(crate) async fn instance(&self, name: &str) -> Result<Instance> {
        TableName::check_instance(name)?;
        let described = self
            .records::<Instance>(name.to_owned())
            .await?
            .into_iter()
            .find(|found| found.name == name);
        Ok(ready_instance(name.to_owned(), described.unwrap_or_default()))
    }

    /// Those that have been created or that hold a table, by name.
    pub(crate) async fn instances(&self, project: &str) -> Result<Vec<Instance>> {
        let prefix = format!("{project}/instances/");
        TableName::check_instance(&format!("{prefix}-"))?;
        let mut instances: Vec<Instance> = self.records(prefix.clone()).await?;
        for found in self.find(ostraca_proto::control::TableQuery::TablesUnder(prefix)).await? {
            instances
                .push(ready_instance(found.table.name.instance().to_owned(), Instance::default()));
        }
        instances.sort_by(|a, b| a.name.cmp(&b.name));
        instances.dedup_by(|a, b| a.name == b.name);
        Ok(instances)
    }

    /// The instances that a parent names. `-` stands for all of a project's.
    pub(crate) async fn expand(&self, parent: &str, caller: &Caller) -> Result<Vec<String>> {
        match parent.strip_suffix("/instances/-") {
            Some(project) => {
                let names = self.instances(project).await?.into_iter().map(|found| found.name);
                Ok(names.filter(|name| caller.require_any_within(name).is_ok()).collect())
            }
            None => TableName::check_instance(parent).map(|()| vec![parent.to_owned()]),
        }
    }

    pub(crate) async fn clusters(&self, instance: &str) -> Result<Vec<Cluster>> {
        let prefix = format!("{instance}/clusters/");
        let mut clusters = self.records(prefix.clone()).await?;
        if clusters.is_empty() {
            clusters
                .push(ready_cluster(prefix + &default_cluster_id(instance), Cluster::default()));
        }
        Ok(clusters)
    }

    /// Until an instance's clusters are described, its one cluster answers to any id.
    pub(crate) async fn cluster(&self, name: &str) -> Result<Cluster> {
        let described: Vec<Cluster> =
            self.records(format!("{}/clusters/", split_child(name, "clusters")?.0)).await?;
        if described.is_empty() {
            return Ok(ready_cluster(name.to_owned(), Cluster::default()));
        }
        let found = described.into_iter().find(|cluster| cluster.name == name);
        found.ok_or_else(|| Error::not_found(format!("cluster {name:.1200} not found")))
    }

    pub(crate) async fn app_profiles(&self, instance: &str) -> Result<Vec<AppProfile>> {
        let name = format!("{instance}/appProfiles/default");
        let mut profiles: Vec<AppProfile> =
            self.records(format!("{instance}/appProfiles/")).await?;
        if let Err(position) = profiles.binary_search_by(|profile| profile.name.cmp(&name)) {
            let cluster_id = id_of(&self.clusters(instance).await?[0].name).to_owned();
            let routing =
                app_profile::SingleClusterRouting { cluster_id, allow_transactional_writes: true };
            let routing_policy = Some(app_profile::RoutingPolicy::SingleClusterRouting(routing));
            profiles.insert(position, AppProfile { name, routing_policy, ..AppProfile::default() });
        }
        Ok(profiles)
    }

    pub(crate) async fn app_profile(&self, name: &str) -> Result<AppProfile> {
        let profiles = self.app_profiles(split_child(name, "appProfiles")?.0).await?;
        let found = profiles.into_iter().find(|profile| profile.name == name);
        found.ok_or_else(|| Error::not_found(format!("app profile {name:.1200} not found")))
    }
}
