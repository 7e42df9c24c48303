//! The keys of `kind: ProxmoxFile`, and the fields that they give.

use super::super::client::Proxmox;
use super::super::cluster::await_cluster;
use super::super::datacenter::Storage;
use super::super::names::{FileId, FileName, HostName, Identifier, is_identifier};
use super::super::permission::Permission;
use super::super::section::SectionManifest;
use super::super::{ContainerManifest, VmManifest};
use super::format::Format;
use super::{Download, File, FileRef, FileSpec, SHARED, Source, content_value};
use crate::base::document::{Problem, Scalar, choices};
use crate::base::mark::Fingerprint;
use crate::base::value::{Checksum, Compression, DownloadUrl, Name};
use crate::manifest::{Claim, Lifecycle, Manifest, Resolver, Text};
use crate::plan::{Address, Fields, Kind, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const MAX_NAME: usize = 200;
/// Commands that install packages in a guest's distribution. Proxmox itself is Debian, where `apt` may well be meant.
const GUEST_COMMANDS: [&str; 8] =
    ["apk add", "apk update", "rc-update", "rc-service", "dnf install", "yum install", "pacman -S", "zypper in"];

/// A file on a Proxmox storage: an ISO, a container template or a disk image that the hosts download, or a snippet.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FileManifest {
    /// The Proxmox provider in the host configuration. Default: the only one, or the default one.
    pub provider: Option<String>,
    /// What it is: `iso`, `vztmpl` for containers, `import` for disk images, or `snippets`, which the provider must allow.
    pub content: Content,
    /// The storage that holds it.
    pub storage: Identifier,
    /// The hosts that get a copy each. On shared storage there is one copy, and this may be left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<HostName>,
    /// Its name on the storage. Default: `metadata.name`, for a download with a hash of its source and an extension.
    pub file_name: Option<FileName>,
    /// Where the hosts download it from. A file that is adopted under its `fileName` can do without.
    pub url: Option<DownloadUrl>,
    /// The format of the download once it is unpacked, where the ending of `url` or `fileName` does not say.
    pub format: Option<Format>,
    /// How an ISO or a disk image is compressed, where the ending of `url` does not say. It is stored unpacked.
    pub compression: Option<Compression>,
    /// The SHA-256 that the download must have, before it is unpacked.
    pub sha256: Option<Checksum<32>>,
    /// The SHA-512 that the download must have, instead of `sha256`.
    pub sha512: Option<Checksum<64>>,
    /// A snippet's text.
    pub data: Option<Text>,
    /// A snippet's permissions, in octal and in quotes. A hook script needs "0755". Default: "0644".
    #[schemars(extend("pattern" = "^0?[0-7]{3}$", "patternErrorMessage" = "write it as in \"0755\""))]
    pub mode: Option<String>,
    /// Adoption, renaming, ignored keys and dependencies.
    #[serde(default)]
    pub lifecycle: Lifecycle,
}

choices! {
    Content { Iso = "iso", Template = "vztmpl", Import = "import", Snippets = "snippets" }
}

impl FileManifest {
    /// Whether it stands for a file that is there already, as an imported one does.
    fn is_only_named(&self) -> bool {
        self.content != Content::Snippets && self.file_name.is_some() && self.url.is_none() && self.checksum().is_none()
    }

    fn checksum(&self) -> Option<(&'static str, String)> {
        let short = self.sha256.as_ref().map(|sum| ("sha256", sum.to_string()));
        short.or_else(|| self.sha512.as_ref().map(|sum| ("sha512", sum.to_string())))
    }

    /// A download is immutable, so by default another source gives another name.
    pub fn id(&self, project: &str, name: &Name) -> FileId {
        let stem = name.as_str().replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
        let file_name = match (&self.file_name, &self.url) {
            (Some(given), _) => given.to_string(),
            (None, None) => stem,
            (None, Some(url)) => {
                // A manifest whose format is not known has been refused.
                let extension = self.content.ending_for(url.0.path(), self.format, None).unwrap_or_default();
                let (_, sum) = self.checksum().unwrap_or_default();
                let unpacked = self.compression.map(|compression| format!(" {compression}")).unwrap_or_default();
                format!("{stem}-{}{extension}", Fingerprint::of(format!("{project} {name} {url} {sum}{unpacked}")))
            }
        };
        FileId(format!("{}:{}/{file_name}", self.storage, self.content))
    }

    /// The default name is made from the resource's and the project's, so a renamed download would be fetched again.
    fn warn_of_renaming(&self, resolver: &mut Resolver) {
        let former_name = self.lifecycle.former_ids(File::NAME).next().and_then(|id| Name::parse(&id.name).ok());
        let former_project = resolver.former_projects().next();
        if self.file_name.is_some() || (former_name.is_none() && former_project.is_none()) {
            return;
        }
        let old =
            self.id(former_project.unwrap_or(resolver.project()), former_name.as_ref().unwrap_or(resolver.name()));
        let problem =
            Problem::new("the renamed resource gives this download another file name, so it is fetched again");
        resolver.warn("/url", problem.hint(format!("to keep the present file, set `fileName: {}`", old.parts().2)));
    }

    /// Reports the keys that are set although they belong to the other sort of file.
    fn refuse(&self, resolver: &mut Resolver, keys: &[(&str, bool)], hint: &str) {
        for (key, _) in keys.iter().filter(|(_, is_set)| *is_set) {
            resolver.error(
                &format!("/{key}"),
                Problem::new(format!("`content: {}` takes no `{key}`", self.content)).hint(hint),
            );
        }
    }

    fn download(&self, resolver: &mut Resolver, fields: &mut Fields) -> Option<Source> {
        self.refuse(
            resolver,
            &[("data", self.data.is_some()), ("mode", self.mode.is_some())],
            "only a snippet takes that key; remove it",
        );
        let known = self.content.endings();
        if self.file_name.as_ref().is_some_and(|name| !known.iter().any(|extension| name.0.ends_with(extension))) {
            let problem = Problem::new(format!("Proxmox does not take this name for `content: {}`", self.content));
            resolver.error("/fileName", problem.hint(format!("end it in {}", known.join(" or "))));
        }
        if self.sha256.is_some() && self.sha512.is_some() {
            resolver.error("/sha512", Problem::new("Proxmox checks only one checksum").hint("keep one"));
        }
        let Some(DownloadUrl(url)) = &self.url else {
            if !self.is_only_named() {
                resolver
                    .missing("", Problem::new("the file has no `url`").hint("say where the hosts download it from"));
            }
            return None;
        };
        let file_name = self.file_name.as_ref().map(|name| name.0.as_str());
        let pointer = if self.format.is_some() { "/format" } else { "/url" };
        let ending = resolver.check(pointer, self.content.ending_for(url.path(), self.format, file_name));
        if let Some((name, ending)) = file_name.zip(ending) {
            if !is_identifier(name) {
                let problem = Problem::new("Proxmox would store the download under another name than this");
                resolver.error("/fileName", problem.hint("use letters, digits, `-`, `_` and dots"));
            } else if self.content != Content::Iso
                && !name.ends_with(ending)
                && known.iter().any(|other| name.ends_with(other))
            {
                let problem =
                    Problem::new(format!("the download is a `{ending}` file, and Proxmox goes by the name's ending"));
                resolver.error(
                    "/fileName",
                    problem.hint(format!("end it in {ending}, or set `format` if the URL misleads")),
                );
            }
        }
        if self.content == Content::Template {
            let hint = "a container's template is stored as it is; name its `format` instead";
            self.refuse(resolver, &[("compression", self.compression.is_some())], hint);
        }
        let compression = self.compression.or(self.content.compression_of(url.path()).1);
        self.warn_of_renaming(resolver);
        fields.text("url", Some(&url));
        let checksum = self.checksum();
        if let Some((algorithm, sum)) = &checksum {
            fields.text(*algorithm, Some(sum));
        }
        let is_fetched_by_host = compression.is_none_or(|compression| self.content.is_unpacked_by_host(compression));
        Some(Source::Download(Download { url: url.clone(), checksum, compression, is_fetched_by_host }))
    }

    fn snippet(&self, resolver: &mut Resolver, provider: &str, fields: &mut Fields) -> Option<Source> {
        let of_downloads = [
            ("url", self.url.is_some()),
            ("sha256", self.sha256.is_some()),
            ("sha512", self.sha512.is_some()),
            ("format", self.format.is_some()),
            ("compression", self.compression.is_some()),
        ];
        self.refuse(resolver, &of_downloads, "Proxmox downloads no snippets; give the text in `data`");
        Permission::Snippets.require(resolver, provider, "/content");
        if let Some(proxmox) = resolver.client::<Proxmox>(provider) {
            for (index, host) in self.hosts.iter().enumerate() {
                resolver.check(&format!("/hosts/{index}"), proxmox.snippet_shell(&host.0, &self.storage.0));
            }
        }
        let Some(data) = &self.data else {
            resolver
                .missing("", Problem::new("the snippet has no `data`").hint("write it as in `data: {file: hook.sh}`"));
            return None;
        };
        let text = resolver.plain_text("/data", data)?;
        let mode = format!("{:0>4}", self.mode.as_deref().unwrap_or("644"));
        if is_hook_script(resolver) {
            check_hook(resolver, &text, &mode);
        }
        fields.add("data", Some(content_value(&hex::encode(Sha256::digest(&text)))));
        fields.text("mode", Some(&mode));
        Some(Source::Snippet { text, mode })
    }
}

fn is_hook_script(resolver: &Resolver) -> bool {
    let of_vms = resolver.all::<VmManifest>().map(|(_, vm)| &vm.common);
    let mut guests = of_vms.chain(resolver.all::<ContainerManifest>().map(|(_, container)| &container.common));
    guests.any(|guest| matches!(&guest.hook_script, Some(FileRef::Declared { name }) if name == resolver.name()))
}

fn check_hook(resolver: &mut Resolver, text: &str, mode: &str) {
    if !u32::from_str_radix(mode, 8).is_ok_and(|mode| mode & 0o100 != 0) {
        resolver.missing("/mode", Problem::new("a hook script must be executable").hint("set `mode: \"0755\"`"));
    }
    let mut on_host = text.lines().filter(|line| !line.trim_start().starts_with('#') && !line.contains(" exec "));
    if let Some(command) = on_host.find_map(|line| GUEST_COMMANDS.iter().find(|command| line.contains(**command))) {
        let problem =
            Problem::new(format!("`{command}` looks meant for the guest, but a hook script runs on the host, as root"));
        resolver.warn("/data", problem.hint("to run commands inside a container, list them under its `firstBoot`"));
    }
}

impl Manifest for FileManifest {
    const KIND: &'static str = File::NAME;

    fn resolve(&self, resolver: &mut Resolver) {
        let provider = resolver.provider::<File>("/provider", self.provider.as_deref());
        let id = self.id(resolver.project(), resolver.name());
        if id.parts().2.len() > MAX_NAME {
            resolver.error(
                "/fileName",
                Problem::new("the file's name is too long").hint(format!("keep it to {MAX_NAME} characters")),
            );
        }
        resolver.claim(
            "/fileName",
            Claim::new(&*provider, format!("the file {id}")),
            "list all its hosts in one manifest",
        );
        let mut fields = Fields::default();
        let source = match self.content {
            Content::Snippets => self.snippet(resolver, &provider, &mut fields),
            _ => self.download(resolver, &mut fields),
        };
        if source.is_none() && !self.is_only_named() {
            return;
        }
        fields.add(SHARED, self.hosts.is_empty().then_some(Value::Present));
        for host in self.hosts.iter().collect::<std::collections::BTreeSet<_>>() {
            fields.add(format!("hosts.{host}"), Some(Value::Present));
        }
        let address = Address::of::<File>(&provider, &id.0);
        let values = fields.0.iter().map(|field| (field.key.to_string(), field.value.clone())).collect();
        let mut resource = resolver.resource::<File>(address, FileSpec { id, source, values }, fields.0);
        resource.needs = await_cluster(resolver, &provider);
        resource.needs.extend(SectionManifest::<Storage>::need(resolver, &provider, "/storage", &self.storage.0));
        resolver.declare(resource);
    }
}
