//! From a prompt to tokens, and from tokens back to text.

use std::fmt::Write;
use std::fs;

use anyhow::{Context, Result, anyhow};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind};
use serde_json::{Value, json};
use tokenizers::Tokenizer;

use crate::checkpoint::Checkpoint;

pub struct Text {
    tokenizer: Tokenizer,
    /// The contents of `tokenizer_config.json`.
    settings: Value,
    /// A base model has no chat template.
    template: Option<String>,
    /// The tokens that end an answer.
    pub ends: Vec<u32>,
}

impl Text {
    pub fn load(checkpoint: &Checkpoint, config: &Value) -> Result<Text> {
        let path = checkpoint.require("tokenizer.json")?;
        let mut tokenizer = Tokenizer::from_file(&path)
            .map_err(|error| anyhow!("cannot read {}: {error}", path.display()))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(anyhow::Error::from_boxed)?;

        let settings = checkpoint.json("tokenizer_config.json")?;
        let template = match (checkpoint.find("chat_template.jinja")?, &settings["chat_template"]) {
            (Some(path), _) => Some(fs::read_to_string(path).context("cannot read chat_template.jinja")?),
            (None, Value::Array(named)) => {
                let default = named.iter().find(|each| each["name"] == "default");
                let template = default.and_then(|each| each["template"].as_str());
                Some(template.context("none of the chat templates is called `default`")?.to_string())
            }
            (None, template) => template.as_str().map(String::from),
        };

        let mut ends =
            Vec::from_iter(special(&settings, "eos_token").and_then(|end| tokenizer.token_to_id(end)));
        for json in [config, &checkpoint.json("generation_config.json")?] {
            let ids = &json["eos_token_id"];
            let ids = ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice);
            ends.extend(ids.iter().filter_map(Value::as_u64).map(|id| id as u32));
        }
        Ok(Text { tokenizer, settings, template, ends })
    }

    /// The tokens of a user's message, or for a base model, of the start of a text.
    pub fn encode(&self, prompt: &str) -> Result<Vec<u32>> {
        let encoded = match &self.template {
            // A template writes the special tokens itself.
            Some(template) => {
                let chat = self
                    .chat(template, prompt)
                    .map_err(|error| anyhow!("the chat template fails: {error}"))?;
                self.tokenizer.encode(chat, false)
            }
            None => self.tokenizer.encode(prompt, true),
        };
        Ok(encoded.map_err(anyhow::Error::from_boxed)?.get_ids().to_vec())
    }

    /// Renders a template with the settings and the functions that `transformers` gives it.
    fn chat(&self, template: &str, prompt: &str) -> Result<String, Error> {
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
        let messages = json!([{"role": "user", "content": prompt}]);
        let mut variables =
            json!({"messages": messages, "add_generation_prompt": true, "tools": null, "documents": null});
        for key in ["bos_token", "eos_token", "pad_token", "unk_token"] {
            variables[key] = special(&self.settings, key).unwrap_or_default().into();
        }
        jinja.render_str(template, Serde(variables))
    }

    /// A function that gives the text which each token adds. A character that spans several tokens comes with the last.
    pub fn decoder(&self, prompt: &[u32]) -> impl FnMut(u32) -> String {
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
        for &token in prompt {
            decode(token);
        }
        decode
    }
}

fn special<'a>(settings: &'a Value, key: &str) -> Option<&'a str> {
    settings[key].as_str().or(settings[key]["content"].as_str())
}
