//! From a prompt to tokens, and from tokens back to text.

use std::fmt::Write;

use anyhow::{Context, Result, anyhow};
use minijinja::filters::tojson;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde, Value as Jinja};
use minijinja::{Environment, Error, ErrorKind};
use serde_json::{Value, json};
use tokenizers::Tokenizer;

use crate::checkpoint::Checkpoint;

pub struct Text {
    tokenizer: Tokenizer,
    pub prompt: Vec<u32>,
    /// The tokens that end an answer.
    pub ends: Vec<u32>,
}

impl Text {
    /// The `prompt` is a user's message, or for a model with no chat template, the start of a text.
    pub fn new(checkpoint: &Checkpoint<'_>, prompt: &str) -> Result<Text> {
        checkpoint.require("tokenizer.json")?;
        let tokenizer = checkpoint.text("tokenizer.json")?.unwrap_or_default().parse::<Tokenizer>();
        let mut tokenizer = tokenizer.map_err(|error| anyhow!("tokenizer.json is damaged: {error}"))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(anyhow::Error::from_boxed)?;

        let settings = checkpoint.json("tokenizer_config.json")?;
        let older_settings = checkpoint.json("special_tokens_map.json")?;
        // The chat template gets the settings that are text, among which are the special tokens.
        let mut variables = json!({});
        for (key, token) in [&older_settings, &settings].into_iter().filter_map(Value::as_object).flatten() {
            if let Some(token) = token.as_str().or(token["content"].as_str()) {
                variables[key] = token.into();
            }
        }
        let end = variables["eos_token"].as_str().and_then(|end| tokenizer.token_to_id(end));
        let mut ends = Vec::from_iter(end);
        for file in ["config.json", "generation_config.json"] {
            let ids = &checkpoint.json(file)?["eos_token_id"];
            let ids = ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice);
            ends.extend(ids.iter().filter_map(Value::as_u64).map(|id| id as u32));
        }

        let file = checkpoint.text("chat_template.jinja")?;
        let template = match (file.as_deref(), &settings["chat_template"]) {
            (None, Value::Array(named)) => {
                let default = named.iter().find(|each| each["name"] == "default");
                default.context("none of the chat templates is called `default`")?["template"].as_str()
            }
            (file, setting) => file.or(setting.as_str()).filter(|template| !template.is_empty()),
        };
        let chat = template.map(|template| render(template, variables, prompt)).transpose();
        let chat = chat.map_err(|error| anyhow!("the chat template fails: {error}"))?;
        // A template writes the special tokens itself.
        let encoded = tokenizer.encode(chat.as_deref().unwrap_or(prompt), chat.is_none());
        let prompt = encoded.map_err(anyhow::Error::from_boxed)?.get_ids().to_vec();
        Ok(Text { tokenizer, prompt, ends })
    }

    /// A function that gives the text which each token adds. A character that spans several tokens comes with the last.
    pub fn decoder(&self) -> impl FnMut(u32) -> String {
        let mut stream = self.tokenizer.decode_stream(true);
        let mut decode = move |token: u32| -> String {
            let text = stream.step(token).unwrap_or_else(|_| {
                // The model has written bytes that are not UTF-8.
                stream = self.tokenizer.decode_stream(true);
                Some(char::REPLACEMENT_CHARACTER.into())
            });
            text.unwrap_or_default()
        };
        // Whether a token starts with a space can depend on those before it.
        for &token in &self.prompt {
            decode(token);
        }
        decode
    }
}

/// Renders a chat template with the settings and the functions that `transformers` gives it.
fn render(template: &str, mut variables: Value, prompt: &str) -> Result<String, Error> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |message: String| -> Result<String, Error> {
        Err(Error::new(ErrorKind::InvalidOperation, message))
    });
    jinja.add_function("strftime_now", |format: &str| -> Result<String, Error> {
        let mut now = String::new();
        Ok(write!(now, "{}", chrono::Local::now().format(format)).map(|()| now)?)
    });
    // Jinja's own filter would escape a message for HTML.
    jinja.add_filter("tojson", |value: &Jinja, options: Kwargs| -> Result<Jinja, Error> {
        value.as_str().map_or_else(|| tojson(value, None, options), |text| Ok(json!(text).to_string().into()))
    });
    variables["messages"] = json!([{"role": "user", "content": prompt}]);
    variables["add_generation_prompt"] = true.into();
    [variables["tools"], variables["documents"]] = [Value::Null, Value::Null];
    jinja.render_str(&template.replace("\r\n", "\n"), Serde(variables))
}
