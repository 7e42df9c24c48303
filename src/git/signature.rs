//! Commit signatures. As in Git itself, `ssh-keygen` and `gpg` do the work, so expiry and revocation count as they do there.

use crate::base::document::Problem;
use crate::config::SignersConfig;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use tempfile::TempDir;

const TIMEOUT: Duration = Duration::from_secs(30);
const PAYLOAD: &str = "commit";
const SIGNATURE: &str = "commit.sig";

/// A private folder with the files that a program works on.
struct Bench(TempDir);

struct Output {
    succeeded: bool,
    text: String,
}

impl Bench {
    fn with(files: &[(&str, &[u8])]) -> Result<Self, Problem> {
        let make = || {
            let folder = tempfile::tempdir()?;
            files.iter().try_for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes))?;
            io::Result::Ok(Self(folder))
        };
        make().map_err(|error| Problem::new(format!("cannot write a temporary file: {error}")).hint("check TMPDIR"))
    }

    /// With the payload as its input. `last` is a further argument.
    fn run(&self, program: &str, arguments: &str, last: &[&OsStr]) -> Result<Output, Problem> {
        let (folder, log) = (self.0.path(), self.0.path().join("output"));
        let run = || {
            let mut command = Command::new(program);
            command.args(arguments.split(' ')).args(last).current_dir(folder).env("GNUPGHOME", folder);
            // A key with a passphrase must fail, not prompt.
            command.env("SSH_ASKPASS", "false").env("SSH_ASKPASS_REQUIRE", "force");
            command.stdin(File::open(folder.join(PAYLOAD))?).stdout(File::create(&log)?);
            let mut child = command.stderr(File::create(folder.join("errors"))?).spawn()?;
            let deadline = Instant::now() + TIMEOUT;
            while Instant::now() < deadline {
                if let Some(status) = child.try_wait()? {
                    let text = String::from_utf8_lossy(&std::fs::read(&log)?).into_owned();
                    return Ok(Output { succeeded: status.success(), text });
                }
                std::thread::sleep(Duration::from_millis(5));
            }
            child.kill().and_then(|()| child.wait()).and(Err(io::Error::from(io::ErrorKind::TimedOut)))
        };
        run().map_err(|error: io::Error| {
            Problem::new(format!("cannot run `{program}`: {error}")).hint("signatures need it on the daemon's PATH")
        })
    }

    fn errors(&self) -> String {
        std::fs::read_to_string(self.0.path().join("errors")).unwrap_or_default().trim().replace('\n', " ")
    }
}

fn existing(key: &str, path: &Path, folder: &Path) -> Result<PathBuf, Problem> {
    let path = folder.join(path);
    match File::open(&path) {
        Ok(_) => Ok(path),
        Err(error) => {
            Err(Problem::new(format!("cannot read {}: {error}", path.display())).hint(format!("check `{key}`")))
        }
    }
}

/// A commit's signature, and what that covers.
pub struct Signed {
    pub signature: Vec<u8>,
    pub payload: Vec<u8>,
}

impl Signed {
    /// `None` if the commit is not signed.
    pub(super) fn extract(repository: &git2::Repository, commit: git2::Oid) -> Result<Option<Self>, git2::Error> {
        match repository.extract_signature(&commit, None) {
            Ok((signature, payload)) => Ok(Some(Self { signature: signature.to_vec(), payload: payload.to_vec() })),
            Err(error) if error.code() == git2::ErrorCode::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// Those whose commits may be applied. The files are read at each check, so keys can be added and removed meanwhile.
pub struct Signers {
    ssh: Option<PathBuf>,
    openpgp: Option<PathBuf>,
}

impl Signers {
    pub fn new(config: &SignersConfig, folder: &Path) -> Result<Self, Problem> {
        let file = |key, path: &Option<PathBuf>| path.as_ref().map(|path| existing(key, path, folder)).transpose();
        Ok(Self {
            ssh: file("source.signers.ssh", &config.ssh)?,
            openpgp: file("source.signers.openpgp", &config.openpgp)?,
        })
    }

    pub fn verify(&self, signed: Option<Signed>) -> Result<(), Problem> {
        let hint = "push a commit that is signed with a key from `source.signers`";
        let Signed { signature, payload } =
            signed.ok_or_else(|| Problem::new("the commit is not signed").hint(hint))?;
        let bench = Bench::with(&[(PAYLOAD, &payload), (SIGNATURE, &signature)])?;
        let fault = match (&self.ssh, &self.openpgp) {
            (Some(allowed), _) if signature.starts_with(b"-----BEGIN SSH SIGNATURE") => ssh_fault(&bench, allowed)?,
            (_, Some(keys)) if signature.starts_with(b"-----BEGIN PGP SIGNATURE") => openpgp_fault(&bench, keys)?,
            _ => Some(UNKNOWN_KEY),
        };
        fault.map_or(Ok(()), |fault| Err(Problem::new(format!("the commit {fault}")).hint(hint)))
    }
}

const UNKNOWN_KEY: &str = "is signed with a key that is not allowed";
const MISMATCH: &str = "does not match its signature";

fn ssh_fault(bench: &Bench, allowed: &Path) -> Result<Option<&'static str>, Problem> {
    let found = bench.run("ssh-keygen", &format!("-Y find-principals -s {SIGNATURE} -f"), &[allowed.as_ref()])?;
    if !found.succeeded {
        return Ok(Some(UNKNOWN_KEY));
    }
    for principal in found.text.lines() {
        let last = [allowed.as_ref(), "-I".as_ref(), principal.as_ref()];
        if bench.run("ssh-keygen", &format!("-Y verify -n git -s {SIGNATURE} -f"), &last)?.succeeded {
            return Ok(None);
        }
    }
    Ok(Some(MISMATCH))
}

fn openpgp_fault(bench: &Bench, keys: &Path) -> Result<Option<&'static str>, Problem> {
    let options = "--batch --no-options --no-autostart --no-auto-key-retrieve --trust-model always --status-fd 1";
    if !bench.run("gpg", &format!("{options} --import"), &[keys.as_ref()])?.text.contains("IMPORT_OK") {
        return Err(Problem::new("`source.signers.openpgp` holds no public key").hint("fill it with `gpg --export`"));
    }
    let checked = bench.run("gpg", &format!("{options} --verify {SIGNATURE} {PAYLOAD}"), &[])?;
    // The exit code alone would let revoked and expired keys pass.
    let says = |word: &str| checked.text.lines().any(|line| line.starts_with(&format!("[GNUPG:] {word} ")));
    Ok(match () {
        () if says("REVKEYSIG") => Some("is signed with a revoked key"),
        () if says("EXPKEYSIG") || says("EXPSIG") => Some("is signed with a key that has expired"),
        () if says("NO_PUBKEY") => Some(UNKNOWN_KEY),
        () if checked.succeeded && says("GOODSIG") => None,
        () => Some(MISMATCH),
    })
}

/// An SSH key that signs the daemon's own commits.
#[derive(Clone)]
pub struct SigningKey(PathBuf);

impl SigningKey {
    pub fn new(path: &Path, folder: &Path) -> Result<Self, Problem> {
        let key = Self(existing("status.signingKey", path, folder)?);
        key.sign(b"").map(|_| key)
    }

    pub fn sign(&self, payload: &[u8]) -> Result<String, Problem> {
        let bench = Bench::with(&[(PAYLOAD, payload)])?;
        let signed = bench.run("ssh-keygen", "-q -Y sign -n git -f", &[self.0.as_ref()])?;
        if signed.succeeded {
            return Ok(signed.text.trim_end().to_owned());
        }
        Err(Problem::new(format!("cannot sign with {}: {}", self.0.display(), bench.errors()))
            .hint("`status.signingKey` must name a private SSH key without a passphrase"))
    }
}
