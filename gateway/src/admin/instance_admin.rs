//! `google.bigtable.admin.v2.BigtableInstanceAdmin`, over the descriptions in `records`.

use ostraca_model::access::CLUSTER;
use ostraca_model::access::Level::{Admin, Monitor};
use ostraca_model::{CatalogChange, Error, RecordChange, Result, TableName, check_id, limits};
use ostraca_proto::admin::bigtable_instance_admin_server::BigtableInstanceAdmin;
use ostraca_proto::admin::*;

use super::paging::page;
use super::records::{create, put, ready_cluster, ready_instance, split_child};
use super::unary_service;
use crate::Gateway;
use crate::fields::{mask_paths, required, top_field, unknown_path};

fn child_name(instance: &str, collection: &str, field: &str, id: &str) -> Result<String> {
    TableName::check_instance(instance)?;
    check_id(field, id, limits::TABLE_ID_CHARS)?;
    Ok(format!("{instance}/{collection}/{id}"))
}

/// The instance that a cluster or an app profile is in.
fn owner_of(name: &str) -> &str {
    name.match_indices('/').nth(3).map_or(name, |(end, _)| &name[..end])
}

unary_service!(
    #[tonic::async_trait]
    impl BigtableInstanceAdmin for Gateway {
        #[needs(caller.require(Admin, &format!("{}/instances/{}", request.parent, request.instance_id)))]
        async fn create_instance(
            &self,
            caller: Caller,
            request: CreateInstanceRequest,
        ) -> Result<Operation> {
            let (name, request_time) =
                (format!("{}/instances/{}", request.parent, request.instance_id), self.now());
            TableName::check_instance(&name)?;
            let wanted = Instance {
                create_time: request_time,
                ..request.instance.clone().unwrap_or_default()
            };
            let instance = ready_instance(name, wanted);
            let mut changes = vec![create(&instance.name, &instance)];
            for (id, wanted) in &request.clusters {
                let cluster = ready_cluster(
                    child_name(&instance.name, "clusters", "cluster id", id)?,
                    wanted.clone(),
                );
                changes.push(put(&cluster.name, &cluster));
            }
            self.change_records(changes).await?;
            let metadata = CreateInstanceMetadata {
                original_request: Some(request),
                request_time,
                finish_time: self.now(),
            };
            Ok(self.finished(
                &instance.name,
                ("Instance", &instance),
                ("CreateInstanceMetadata", &metadata),
            ))
        }

        #[needs(caller.require_any_within(&request.name))]
        async fn get_instance(
            &self,
            caller: Caller,
            request: GetInstanceRequest,
        ) -> Result<Instance> {
            self.instance(&request.name).await
        }

        #[needs(caller.require_any_within(&request.parent))]
        async fn list_instances(
            &self,
            caller: Caller,
            request: ListInstancesRequest,
        ) -> Result<ListInstancesResponse> {
            let mut instances = self.instances(&request.parent).await?;
            instances.retain(|instance| caller.require_any_within(&instance.name).is_ok());
            Ok(ListInstancesResponse { instances, ..Default::default() })
        }

        #[needs(caller.require(Admin, &wanted.name))]
        async fn update_instance(&self, caller: Caller, wanted: Instance) -> Result<Instance> {
            let current = self.instance(&wanted.name).await?;
            let updated =
                Instance { display_name: wanted.display_name, r#type: wanted.r#type, ..current };
            let instance = ready_instance(wanted.name, updated);
            self.change_records(vec![put(&instance.name, &instance)]).await.map(|()| instance)
        }

        #[needs(caller.require(Admin, request.instance.as_ref().map_or(CLUSTER, |own| &own.name)))]
        async fn partial_update_instance(
            &self,
            caller: Caller,
            request: PartialUpdateInstanceRequest,
        ) -> Result<Operation> {
            let (wanted, request_time) =
                (required("instance", request.instance.clone())?, self.now());
            let mut instance = self.instance(&wanted.name).await?;
            for path in mask_paths(request.update_mask.clone())? {
                match path.as_str() {
                    "display_name" => instance.display_name.clone_from(&wanted.display_name),
                    "type" => instance.r#type = wanted.r#type,
                    "labels" => instance.labels.clone_from(&wanted.labels),
                    _ => return Err(unknown_path(&path)),
                }
            }
            self.change_records(vec![put(&instance.name, &instance)]).await?;
            let metadata = UpdateInstanceMetadata {
                original_request: Some(request),
                request_time,
                finish_time: self.now(),
            };
            Ok(self.finished(
                &instance.name,
                ("Instance", &instance),
                ("UpdateInstanceMetadata", &metadata),
            ))
        }

        #[needs(caller.require(Admin, &request.name))]
        async fn delete_instance(
            &self,
            caller: Caller,
            request: DeleteInstanceRequest,
        ) -> Result<()> {
            TableName::check_instance(&request.name)?;
            self.change(CatalogChange::DeleteInstance { name: request.name }).await.map(drop)
        }

        #[needs(caller.require(Admin, &request.parent))]
        async fn create_cluster(
            &self,
            caller: Caller,
            request: CreateClusterRequest,
        ) -> Result<Operation> {
            let (name, request_time) = (
                child_name(&request.parent, "clusters", "cluster_id", &request.cluster_id)?,
                self.now(),
            );
            let cluster = ready_cluster(name, request.cluster.clone().unwrap_or_default());
            self.change_records(vec![create(&cluster.name, &cluster)]).await?;
            let (original_request, finish_time) = (Some(request), self.now());
            let metadata = CreateClusterMetadata {
                original_request,
                request_time,
                finish_time,
                ..Default::default()
            };
            Ok(self.finished(
                &cluster.name,
                ("Cluster", &cluster),
                ("CreateClusterMetadata", &metadata),
            ))
        }

        #[needs(caller.require_any_within(owner_of(&request.name)))]
        async fn get_cluster(&self, caller: Caller, request: GetClusterRequest) -> Result<Cluster> {
            self.cluster(&request.name).await
        }

        #[needs(caller.require_any_within(request.parent.trim_end_matches("/instances/-")))]
        async fn list_clusters(
            &self,
            caller: Caller,
            request: ListClustersRequest,
        ) -> Result<ListClustersResponse> {
            let mut clusters = Vec::new();
            for instance in self.expand(&request.parent, &caller).await? {
                clusters.extend(self.clusters(&instance).await?);
            }
            Ok(ListClustersResponse { clusters, ..Default::default() })
        }

        #[needs(caller.require(Admin, &wanted.name))]
        async fn update_cluster(&self, caller: Caller, wanted: Cluster) -> Result<Operation> {
            let (current, request_time) = (self.cluster(&wanted.name).await?, self.now());
            let cluster = Cluster { serve_nodes: wanted.serve_nodes.max(1), ..current };
            self.change_records(vec![put(&cluster.name, &cluster)]).await?;
            let metadata = UpdateClusterMetadata {
                original_request: Some(wanted),
                request_time,
                finish_time: self.now(),
            };
            Ok(self.finished(
                &cluster.name,
                ("Cluster", &cluster),
                ("UpdateClusterMetadata", &metadata),
            ))
        }

        #[needs(caller.require(Admin, request.cluster.as_ref().map_or(CLUSTER, |own| &own.name)))]
        async fn partial_update_cluster(
            &self,
            caller: Caller,
            request: PartialUpdateClusterRequest,
        ) -> Result<Operation> {
            let (wanted, request_time) =
                (required("cluster", request.cluster.clone())?, self.now());
            let mut cluster = self.cluster(&wanted.name).await?;
            for path in mask_paths(request.update_mask.clone())? {
                match top_field(&path) {
                    "serve_nodes" => cluster.serve_nodes = wanted.serve_nodes.max(1),
                    "cluster_config" => cluster.config = wanted.config,
                    _ => return Err(unknown_path(&path)),
                }
            }
            self.change_records(vec![put(&cluster.name, &cluster)]).await?;
            let metadata = PartialUpdateClusterMetadata {
                original_request: Some(request),
                request_time,
                finish_time: self.now(),
            };
            Ok(self.finished(
                &cluster.name,
                ("Cluster", &cluster),
                ("PartialUpdateClusterMetadata", &metadata),
            ))
        }

        #[needs(caller.require(Admin, &request.name))]
        async fn delete_cluster(
            &self,
            caller: Caller,
            request: DeleteClusterRequest,
        ) -> Result<()> {
            self.cluster(&request.name).await?;
            if self.clusters(split_child(&request.name, "clusters")?.0).await?.len() == 1 {
                return Err(Error::precondition("an instance's only cluster cannot be deleted"));
            }
            self.change_records(vec![RecordChange::Delete(request.name)]).await
        }

        #[needs(caller.require(Monitor, &request.parent))]
        async fn list_hot_tablets(
            &self,
            caller: Caller,
            request: ListHotTabletsRequest,
        ) -> Result<ListHotTabletsResponse> {
            self.hot_tablets(request).await
        }

        #[needs(caller.require(Admin, &request.parent))]
        async fn create_app_profile(
            &self,
            caller: Caller,
            request: CreateAppProfileRequest,
        ) -> Result<AppProfile> {
            let name = child_name(
                &request.parent,
                "appProfiles",
                "app_profile_id",
                &request.app_profile_id,
            )?;
            let profile = AppProfile { name, ..required("app_profile", request.app_profile)? };
            self.change_records(vec![create(&profile.name, &profile)]).await.map(|()| profile)
        }

        #[needs(caller.require_any_within(owner_of(&request.name)))]
        async fn get_app_profile(
            &self,
            caller: Caller,
            request: GetAppProfileRequest,
        ) -> Result<AppProfile> {
            self.app_profile(&request.name).await
        }

        #[needs(caller.require_any_within(request.parent.trim_end_matches("/instances/-")))]
        async fn list_app_profiles(
            &self,
            caller: Caller,
            request: ListAppProfilesRequest,
        ) -> Result<ListAppProfilesResponse> {
            let mut profiles = Vec::new();
            for instance in self.expand(&request.parent, &caller).await? {
                profiles.extend(self.app_profiles(&instance).await?);
            }
            profiles.sort_by(|a, b| a.name.cmp(&b.name));
            let (app_profiles, next_page_token) =
                page(profiles, |profile| &profile.name, request.page_size, &request.page_token)?;
            Ok(ListAppProfilesResponse { app_profiles, next_page_token, ..Default::default() })
        }

        #[needs(caller.require(Admin, request.app_profile.as_ref().map_or(CLUSTER, |own| &own.name)))]
        async fn update_app_profile(
            &self,
            caller: Caller,
            request: UpdateAppProfileRequest,
        ) -> Result<Operation> {
            let wanted = required("app_profile", request.app_profile)?;
            let mut profile = self.app_profile(&wanted.name).await?;
            for path in mask_paths(request.update_mask)? {
                match top_field(&path) {
                    "description" => profile.description.clone_from(&wanted.description),
                    "multi_cluster_routing_use_any" | "single_cluster_routing" => {
                        profile.routing_policy.clone_from(&wanted.routing_policy);
                    }
                    "standard_isolation" | "data_boost_isolation_read_only" | "priority" => {
                        profile.isolation = wanted.isolation
                    }
                    _ => return Err(unknown_path(&path)),
                }
            }
            self.change_records(vec![put(&profile.name, &profile)]).await?;
            Ok(self.finished(
                &profile.name,
                ("AppProfile", &profile),
                ("UpdateAppProfileMetadata", &UpdateAppProfileMetadata {}),
            ))
        }

        #[needs(caller.require(Admin, &request.name))]
        async fn delete_app_profile(
            &self,
            caller: Caller,
            request: DeleteAppProfileRequest,
        ) -> Result<()> {
            self.app_profile(&request.name).await?;
            if request.name.ends_with("/appProfiles/default") {
                return Err(Error::precondition("the default app profile cannot be deleted"));
            }
            self.change_records(vec![RecordChange::Delete(request.name)]).await
        }
    }
);
