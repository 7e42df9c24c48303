//! Finds out where a file is, and whose it is.

use super::super::api::{Loose, Params, params};
use super::super::client::Proxmox;
use super::super::cluster::{self, HostCluster};
use super::super::inventory::Inventory;
use super::super::names::FileId;
use super::super::register::Mappings;
use super::super::shell::{Shell, script};
use super::register::{FileRecord, Registers, Store};
use super::{Copy, Facts, File, LiveFile, SHARED};
use crate::base::document::{Problem, Scalar};
use crate::base::mark::Stamp;
use crate::net::Error;
use crate::plan::{Desired, Kind};
use crate::provider::Scope;
use futures_util::future::join_all;
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};

/// Prints the size, the mode and the SHA-256 of `$2` in the folder `$1`, or nothing if there is no such file.
const DESCRIBE: &str = r#"cd -- "${1%/*}"; [ -e "$1" ] || exit 0; cd -- "$1"; [ -e "$2" ] || [ -L "$2" ] || exit 0
stat -c '%s %a' -- "$2"; sha256sum <"$2""#;

#[derive(Deserialize)]
struct Listed {
    volid: Loose,
    #[serde(default)]
    size: Loose,
}

#[derive(Deserialize)]
struct Definition {
    path: Option<String>,
}

/// The records of a file, one for each project that has it. A record that is being moved is in two stores, and counts
/// in the one that it is leaving.
fn records_of<'a>(registers: &'a Registers, desired: &Desired, file: &str) -> Vec<(&'a Store, &'a FileRecord)> {
    let mut records: Vec<(&Store, &FileRecord)> =
        registers.iter().filter_map(|(store, register)| Some((store, register.as_ref().ok()?.get(file)?))).collect();
    let own = Store::mapping_of(&desired.project);
    records.sort_by_key(|(store, _)| **store == own);
    let mut owners = BTreeSet::new();
    records.retain(|(_, record)| match record.read_mark(file) {
        Some(mark) if desired.is_us(&mark.project) => owners.insert(desired.project.clone()),
        Some(mark) => owners.insert(mark.project),
        None => true,
    });
    records
}

impl Proxmox {
    /// With the reason if the registers could not be read.
    pub(in super::super) async fn observe_files(
        &self,
        scope: &Scope<'_>,
        inventory: &Inventory,
        mappings: &Result<Mappings, Error>,
    ) -> (BTreeMap<String, Result<Option<LiveFile>, Problem>>, Option<Problem>) {
        let asked = scope.objects.iter().filter(|address| address.kind == File::NAME);
        let mut ids: BTreeSet<String> = asked.map(|address| address.key.to_string()).collect();
        ids.extend(inventory.stored_files.ids().cloned());
        if ids.is_empty() && !scope.everything {
            return Default::default();
        }
        let registers = match mappings {
            Ok(mappings) => self.file_registers(mappings).await,
            Err(error) => Err(error.clone()),
        };
        let registers =
            registers.map_err(|error| Problem::new(format!("the register of files could not be read: {error}")));
        let mut fault = registers.as_ref().err().cloned();
        let own = scope.desired.project_names().flat_map(|name| [Store::pool_of(name), Store::mapping_of(name)]);
        let own: Vec<Store> = own.collect();
        for (store, register) in registers.iter().flatten().filter(|(store, _)| own.contains(store)) {
            match register {
                Ok(register) if scope.everything => ids.extend(register.keys().cloned()),
                Ok(_) => {}
                Err(error) => fault = Some(store.unreadable(*error)),
            }
        }
        let is_mapping_writable = mappings.as_ref().is_ok_and(Mappings::is_writable);
        let registers = &registers;
        let look = |id: String| async move {
            let seen = async {
                let registers = registers.as_ref().map_err(Problem::clone)?;
                self.look_at_file(scope, inventory, registers, is_mapping_writable, FileId::parse(&id)?).await
            };
            let seen = seen.await;
            (id, seen)
        };
        let files = join_all(ids.into_iter().map(look).collect::<Vec<_>>()).await;
        (files.into_iter().collect(), fault)
    }

    async fn look_at_file(
        &self,
        scope: &Scope<'_>,
        inventory: &Inventory,
        registers: &Registers,
        is_mapping_writable: bool,
        id: FileId,
    ) -> Result<Option<LiveFile>, Problem> {
        let listing = records_of(registers, scope.desired, &id.0);
        if listing.is_empty()
            && let Some((store, Err(error))) = registers.iter().find(|(_, register)| register.is_err())
        {
            return Err(store.unreadable(*error));
        }
        let stamp = Stamp::read(listing.iter().map(|(_, record)| record.mark.as_str()), &id.0);
        let entered = if stamp.mark().is_some() { listing.first().map(|(_, record)| &record.copies) } else { None };
        let (storage, ..) = id.parts();
        let is_shared = inventory.is_shared(storage);
        let declared =
            scope.desired.spec::<File>(scope.provider, &id.0).into_iter().flat_map(|spec| spec.values.keys());
        let hosts: Vec<&str> = declared.filter_map(|key| key.strip_prefix("hosts.")).collect();
        let mut places: BTreeSet<&str> = entered.into_iter().flat_map(BTreeMap::keys).map(String::as_str).collect();
        places.extend(if is_shared { &[SHARED] } else { &hosts[..] });

        let (file, hosts) = (&id, &hosts);
        let look = |place: &str| {
            let place = place.to_owned();
            async move {
                let copy = match (
                    self.find_copy(inventory, file, &place, hosts).await,
                    entered.and_then(|copies| copies.get(&place)),
                ) {
                    (Err(problem), _) => Copy::Unknown(problem),
                    (Ok(None), _) => Copy::Missing,
                    // A snippet that was edited has drifted. A download of another size was replaced.
                    (Ok(Some(facts)), Some(size))
                        if facts.snippet.is_some() || size.is_none_or(|size| size == facts.size) =>
                    {
                        Copy::Ours(facts)
                    }
                    (Ok(Some(facts)), _) => Copy::Foreign(facts),
                };
                (place, copy)
            }
        };
        let copies: BTreeMap<_, _> =
            join_all(places.into_iter().map(look).collect::<Vec<_>>()).await.into_iter().collect();
        let exists = !listing.is_empty() || copies.values().any(|copy| matches!(copy, Copy::Foreign(_)));
        // A host that is yet to join is looked at once it has, before anything is written to it.
        let awaits_join = scope.desired.spec::<HostCluster>(scope.provider, cluster::KEY).is_some()
            && hosts.iter().any(|host| !inventory.hosts.contains_key(*host));
        if !exists
            && !awaits_join
            && copies.values().all(|copy| matches!(copy, Copy::Unknown(_)))
            && let Some(Copy::Unknown(problem)) = copies.values().next()
        {
            return Err(problem.clone());
        }
        let listed_in = listing.first().map(|(store, _)| (*store).clone());
        let should_move = is_mapping_writable
            && scope.desired.own_mark(&stamp).is_some()
            && listed_in != Some(Store::mapping_of(&scope.desired.project));
        let never_existed = stamp.mark().is_some_and(|mark| mark.creating)
            && scope.desired.spec::<File>(scope.provider, &id.0).is_none()
            && copies.values().all(|copy| matches!(copy, Copy::Missing | Copy::Foreign(_)));
        let unmeasured = entered.into_iter().flatten().filter(|(_, size)| size.is_none());
        let unmeasured = unmeasured.map(|(place, _)| place.clone()).collect();
        Ok(exists.then_some(LiveFile {
            id,
            is_shared,
            stamp,
            listed_in,
            should_move,
            never_existed,
            copies,
            unmeasured,
        }))
    }

    async fn find_copy(
        &self,
        inventory: &Inventory,
        id: &FileId,
        place: &str,
        preferred: &[&str],
    ) -> Result<Option<Facts>, Problem> {
        let host = self.route(inventory, id, place, preferred)?;
        self.inspect(&host, id)
            .await
            .map_err(|error| Problem::new(format!("trueup could not check whether it is on {host}: {error}")))
    }

    /// The host through which a place is reached.
    fn route(&self, inventory: &Inventory, id: &FileId, place: &str, preferred: &[&str]) -> Result<String, Problem> {
        let (storage, content, _) = id.parts();
        if place != SHARED {
            return match inventory.hosts.get(place) {
                Some(true) => Ok(place.to_owned()),
                Some(false) => Err(Problem::new(format!("the host {place} is offline"))),
                None => Err(Problem::new(format!("there is no host {place}")).hint("correct `hosts`")),
            };
        }
        let usable = inventory
            .hosts_with(storage)
            .filter(|host| content != "snippets" || self.snippet_shell(host, storage).is_ok());
        let best = usable.min_by_key(|host| !preferred.contains(host));
        best.map(str::to_owned).ok_or_else(|| {
            Problem::new(format!("no host that is online gives access to the storage {storage}"))
                .hint("a snippet needs SSH or `snippetFolders` for one of them, in the host configuration")
        })
    }

    pub(super) async fn inspect(&self, host: &str, id: &FileId) -> Result<Option<Facts>, Error> {
        let (storage, content, name) = id.parts();
        // For a snippet too, since this fails on a storage that is not mounted, whose folder would look empty.
        let path = ["nodes", host, "storage", storage, "content"];
        let listed: Vec<Listed> = self.api.get(&path, &params([("content", content)])).await?;
        if content != "snippets" {
            let size =
                listed.iter().find(|file| file.volid.0 == id.0).map(|file| file.size.number().unwrap_or_default());
            return Ok(size.map(|size| Facts { host: host.to_owned(), size, snippet: None }));
        }
        let output = self.in_snippets(host, storage, DESCRIBE, &[name], &[]).await?;
        match output.split_whitespace().collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [size, mode, sum, _] => {
                let snippet = Some((format!("{mode:0>4}"), sum.to_owned()));
                Ok(Some(Facts { host: host.to_owned(), size: size.parse().unwrap_or_default(), snippet }))
            }
            _ => Err(Error::Rejected(
                "the host's shell printed more than it was asked to; check its start-up files".into(),
            )),
        }
    }

    /// The API can neither read nor write a snippet.
    pub(super) fn snippet_shell(&self, host: &str, storage: &str) -> Result<Shell<'_>, Problem> {
        if self.snippet_folder(host, storage).is_some() { Ok(Shell::Local) } else { self.shell(host) }
    }

    fn snippet_folder(&self, host: &str, storage: &str) -> Option<String> {
        let folder = self.hosts.get(host)?.snippet_folders.get(storage)?;
        Some(folder.to_string_lossy().trim_end_matches('/').to_owned())
    }

    /// Runs a script with the storage's folder of snippets as `$1`.
    pub(super) async fn in_snippets(
        &self,
        host: &str,
        storage: &str,
        text: &str,
        arguments: &[&str],
        input: &[u8],
    ) -> Result<String, Error> {
        let shell = self.snippet_shell(host, storage).map_err(|problem| Error::Rejected(problem.to_string()))?;
        let folder = match self.snippet_folder(host, storage) {
            Some(folder) => folder,
            None => {
                let definition: Definition = self.api.get(&["storage", storage], &Params::new()).await?;
                let path =
                    definition.path.ok_or_else(|| Error::Rejected(format!("the storage {storage} holds no files")))?;
                format!("{path}/snippets")
            }
        };
        shell.run(&script(text, &[&[folder.as_str()], arguments].concat()), input, self.timeouts.request).await
    }
}
