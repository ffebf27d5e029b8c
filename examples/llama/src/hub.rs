//! Downloads from the Hugging Face hub, into the cache that its other clients use.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result, bail, ensure};
use hf_hub::{Cache, Repo};
use ureq::{AgentBuilder, Error, RedirectAuthHeaders, Response};

/// The path of a file in the cache. Nothing is there if the model has no such file. The hub is asked only once for each.
pub fn fetch(model: &str, file: &str) -> Result<PathBuf> {
    let is_hub_name = !model.starts_with(['.', '/']) && model.matches('/').count() == 1;
    ensure!(is_hub_name, "`{model}` is neither a folder nor a name such as `owner/model`");
    ensure!(is_file_name(file), "`{file}` is not the name of a file");
    let folder = Cache::from_env().path().join(Repo::model(model.into()).folder_name());
    let commit = fs::read_to_string(folder.join("refs/main")).or_else(|_| latest_commit(model))?;
    let [present, absent] = ["snapshots", ".no_exist"].map(|kind| folder.join(kind).join(&commit));
    let download = || -> Result<()> {
        let Some(response) = request("GET", &format!("{model}/resolve/{commit}/{file}"))? else {
            return Ok(fs::create_dir_all(&absent).and_then(|()| fs::write(absent.join(file), ""))?);
        };
        let bar = crate::show(&format!("Downloading {file}"), "{bar:30} {bytes}/{total_bytes}, {eta} left")?;
        bar.set_length(response.header("content-length").and_then(|bytes| bytes.parse().ok()).unwrap_or(0));
        fs::create_dir_all(&present)?;
        let mut partial = tempfile::NamedTempFile::new_in(&present)?;
        io::copy(&mut bar.wrap_read(response.into_reader()), &mut partial)?;
        Ok(partial.into_temp_path().persist(present.join(file))?)
    };
    if !present.join(file).exists() && !absent.join(file).exists() {
        download().with_context(|| format!("cannot download {file}"))?;
    }
    Ok(present.join(file))
}

/// The cache keeps the answer, so that all the files come from one commit.
fn latest_commit(model: &str) -> Result<String> {
    let response = request("HEAD", &format!("{model}/resolve/main/config.json"))?
        .with_context(|| format!("`{model}` is neither a folder nor a model on the hub"))?;
    let commit = response.header("x-repo-commit").filter(|commit| is_file_name(commit));
    let commit = commit.context("the hub names no commit; check HF_ENDPOINT")?;
    let cache = Cache::from_env().model(model.into());
    cache.create_ref(commit).context("cannot write to the cache; set HF_HOME")?;
    Ok(commit.into())
}

fn is_file_name(name: &str) -> bool {
    !name.starts_with('.') && !name.contains(['/', '\\'])
}

/// It gives `None` if the hub has nothing at that path.
fn request(method: &str, path: &str) -> Result<Option<Response>> {
    let endpoint = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let agent = AgentBuilder::new().redirect_auth_headers(RedirectAuthHeaders::SameHost);
    let agent = agent.timeout_read(Duration::from_secs(30)).build();
    let mut request = agent.request(method, &format!("{}/{path}", endpoint.trim_end_matches('/')));
    let token = env::var("HF_TOKEN").ok().filter(|token| !token.is_empty());
    if let Some(token) = token.or_else(|| Cache::from_env().token()) {
        request = request.set("Authorization", &format!("Bearer {token}"));
    }
    match request.call() {
        Ok(response) => Ok(Some(response)),
        Err(Error::Status(404, _)) => Ok(None),
        Err(Error::Status(401 | 403, _)) => bail!("the hub refuses {path}; check the name, or set HF_TOKEN"),
        Err(error) => bail!("{error}"),
    }
}
