//! Downloads from the Hugging Face hub, into the cache that its other clients use.

use std::path::PathBuf;
use std::{env, fs, io};

use anyhow::{Context, Result, bail, ensure};
use hf_hub::{Cache, Repo};
use ureq::{AgentBuilder, Error, RedirectAuthHeaders, Response};

/// One commit of a model: that in the cache, or else the latest.
pub struct Repository {
    name: String,
    commit: String,
    folder: PathBuf,
}

impl Repository {
    pub fn open(name: &str) -> Result<Repository> {
        let is_hub_name = !name.starts_with(['.', '/']) && name.matches('/').count() == 1;
        ensure!(is_hub_name, "`{name}` is neither a folder nor a name such as `owner/model`");
        let cache = Cache::from_env();
        let folder = cache.path().join(Repo::model(name.into()).folder_name());
        let commit = fs::read_to_string(folder.join("refs/main")).or_else(|_| -> Result<String> {
            let response = request("HEAD", &format!("{name}/resolve/main/config.json"))?;
            let response =
                response.with_context(|| format!("`{name}` is neither a folder nor a model on the hub"))?;
            let commit = response.header("x-repo-commit").filter(|commit| is_file_name(commit));
            let commit = commit.context("the hub names no commit; check HF_ENDPOINT")?;
            cache.model(name.into()).create_ref(commit).context("cannot write to the cache; set HF_HOME")?;
            Ok(commit.into())
        })?;
        Ok(Repository { name: name.into(), commit, folder })
    }

    /// The path of a file in the cache, or `None` if the model has no such file. The hub is asked only once for each.
    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        ensure!(is_file_name(file), "it is not the name of a file");
        let [present, absent] =
            ["snapshots", ".no_exist"].map(|kind| self.folder.join(kind).join(&self.commit));
        if !present.join(file).exists() && !absent.join(file).exists() {
            let Some(response) = request("GET", &format!("{}/resolve/{}/{file}", self.name, self.commit))?
            else {
                fs::create_dir_all(&absent).and_then(|()| fs::write(absent.join(file), ""))?;
                return Ok(None);
            };
            let progress =
                crate::show(&format!("Downloading {file}"), "{bar:30} {bytes}/{total_bytes}, {eta} left")?;
            progress.set_length(
                response.header("content-length").and_then(|bytes| bytes.parse().ok()).unwrap_or(0),
            );
            fs::create_dir_all(&present)?;
            let mut partial = tempfile::NamedTempFile::new_in(&present)?;
            io::copy(&mut progress.wrap_read(response.into_reader()), &mut partial)?;
            partial.persist(present.join(file))?;
        }
        Ok(Some(present.join(file)).filter(|path| path.exists()))
    }
}

fn is_file_name(name: &str) -> bool {
    !name.starts_with('.') && !name.contains(['/', '\\'])
}

/// It gives `None` if the hub has nothing at that path.
fn request(method: &str, path: &str) -> Result<Option<Response>> {
    let endpoint = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let agent = AgentBuilder::new().redirect_auth_headers(RedirectAuthHeaders::SameHost).build();
    let mut request = agent.request(method, &format!("{}/{path}", endpoint.trim_end_matches('/')));
    if let Some(token) = env::var("HF_TOKEN").ok().or_else(|| Cache::from_env().token()) {
        request = request.set("Authorization", &format!("Bearer {token}"));
    }
    match request.call() {
        Ok(response) => Ok(Some(response)),
        Err(Error::Status(404, _)) => Ok(None),
        Err(Error::Status(401 | 403, _)) => {
            bail!("the hub refuses {path}; check the name, or set HF_TOKEN for a gated model")
        }
        Err(error) => bail!("{error}"),
    }
}
