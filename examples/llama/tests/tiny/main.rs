//! Runs the program on tiny models: on the checked device, or on the one that `CROQ_DEVICE` names.

mod model;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Output};
use std::{env, fs, thread};

use model::{BOS, EOS, Model, VOCABULARY, write};
use safetensors::{Dtype, SafeTensors};
use serde_json::json;
use tempfile::tempdir;

fn llama(model: impl AsRef<Path>, prompt: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_llama"));
    command.env("CROQ_DEVICE", env::var("CROQ_DEVICE").unwrap_or("check".into()));
    command.arg("--model").arg(model.as_ref()).args(["--prompt", prompt]);
    command
}

struct Answer {
    text: String,
    prompt: Vec<u32>,
    generated: Vec<u32>,
    logits: Vec<Vec<f32>>,
}

fn answer(command: &mut Command) -> Answer {
    let folder = tempdir().unwrap();
    let file = folder.path().join("logits");
    let Output { status, stdout, stderr } = command.arg("--logits").arg(&file).output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    let bytes = fs::read(file).unwrap();
    let saved = SafeTensors::deserialize(&bytes).unwrap();
    let words = |name| saved.tensor(name).unwrap().data().as_chunks::<4>().0.iter().copied();
    let logits: Vec<f32> = words("logits").map(f32::from_le_bytes).collect();
    let logits: Vec<Vec<f32>> = logits.chunks(VOCABULARY).map(Vec::from).collect();
    let mut prompt: Vec<u32> = words("tokens").map(u32::from_le_bytes).collect();
    let generated = prompt.split_off(prompt.len() - logits.len());
    Answer { text: String::from_utf8(stdout).unwrap(), prompt, generated, logits }
}

impl Answer {
    fn assert_logits_of(&self, model: &Model) {
        let tokens = [&self.prompt[..], &self.generated].concat();
        for (step, (ours, exact)) in
            self.logits.iter().zip(model.logits(&tokens, self.prompt.len() - 1)).enumerate()
        {
            let largest = exact.iter().fold(0.0, |most: f32, logit| most.max(logit.abs()));
            for (ours, exact) in ours.iter().zip(&exact) {
                assert!((ours - exact).abs() < largest / 64.0, "step {step} has {ours} for {exact}");
            }
        }
    }

    fn likeliest(&self) -> Vec<u32> {
        let best = |row: &Vec<f32>| (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap() as u32;
        self.logits.iter().map(best).collect()
    }
}

fn after_bos(text: &str) -> Vec<u32> {
    [BOS].into_iter().chain(text.bytes().map(u32::from)).collect()
}

/// The last line of a run that fails.
fn refusal(command: &mut Command) -> String {
    let Output { status, stderr, .. } = command.output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    let line = stderr.lines().last().unwrap();
    assert!(status.code() == Some(1) && line.starts_with("error: "), "{stderr}");
    line.into()
}

#[test]
fn a_sharded_chat_model_agrees_with_plain_rust() {
    let folder = tempdir().unwrap();
    let mut model = Model::new(2, false);
    model.use_scaled_rope();
    model.save(folder.path(), &[Dtype::BF16, Dtype::F16, Dtype::F32]);
    let template = r#"{{ bos_token }}{% for message in messages %}
  {% if tools is not none %}{{ raise_exception('no tools') }}{% endif %}
{{ message.role.upper() }} {{ strftime_now('%Y') | length }} {{ [message.content.strip()] | tojson }} {{ "<'>" | tojson }}
{% endfor %}
{% if add_generation_prompt %}>{% endif %}"#;
    write(
        folder.path(),
        "tokenizer_config.json",
        &json!({"bos_token": {"content": "<s>"}, "chat_template": template}),
    );

    let whole = answer(llama(&folder, " Why is the sky so blue today? ").args(["--max-tokens", "8"]));
    assert_eq!(whole.prompt, after_bos("USER 4 [\"Why is the sky so blue today?\"] \"<'>\"\n>"));
    assert_eq!(whole.generated.len(), 8);
    assert_eq!(whole.generated, whole.likeliest());
    whole.assert_logits_of(&model);
    // The plain CPU has other blocks.
    let mut on_cpu = llama(&folder, "Why?");
    answer(on_cpu.env("CROQ_DEVICE", "cpu").args(["--max-tokens", "8"])).assert_logits_of(&model);

    // Any of several tokens ends an answer, a file of its own overrides the template in the settings, and the special tokens
    // may have a file too. All are saved as Windows does.
    let end = whole.generated[2];
    for (file, text) in [
        ("generation_config.json", format!("{:#}", json!({"eos_token_id": [EOS, end]}))),
        ("tokenizer_config.json", json!({"chat_template": "other"}).to_string()),
        ("special_tokens_map.json", json!({"bos_token": "<s>"}).to_string()),
        ("tokenizer.json", fs::read_to_string(folder.path().join("tokenizer.json")).unwrap()),
        ("chat_template.jinja", template.into()),
    ] {
        fs::write(folder.path().join(file), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
    let ended = answer(&mut llama(&folder, "Why is the sky so blue today?"));
    assert_eq!(ended.prompt, whole.prompt);
    assert_eq!(ended.generated, whole.generated.split_inclusive(|&token| token == end).next().unwrap());
}

#[test]
fn a_base_model_goes_on_from_a_long_text_to_the_end_of_its_context() {
    let folder = tempdir().unwrap();
    let mut model = Model::new(1, true);
    model.config["max_position_embeddings"] = json!(2052);
    model.save(folder.path(), &[Dtype::BF16]);
    // Each quarter has other letters, so leaving one out would show.
    let prompt = ["ab", "cd", "ef", "gh"].map(|pair| pair.repeat(255)).concat() + "ijklm";
    let answer = answer(&mut llama(&folder, &prompt));
    assert_eq!(answer.prompt, after_bos(&prompt));
    assert_eq!(answer.generated.len(), 6);
    answer.assert_logits_of(&model);
}

#[test]
fn a_seed_repeats_its_draws_and_their_text_is_streamed_in_whole_characters() {
    let folder = tempdir().unwrap();
    let model = Model::new(1, true);
    model.save(folder.path(), &[Dtype::BF16]);
    let draw = |seed, top_p| {
        let mut command = llama(&folder, "é");
        command.args(["--max-tokens", "12", "--temperature", "2", "--seed", seed, "--top-p", top_p]);
        command
    };
    let first = answer(&mut draw("1", "0.9"));
    first.assert_logits_of(&model);
    assert_ne!(first.generated, first.likeliest());
    assert_ne!(first.generated, answer(&mut draw("2", "0.9")).generated);
    assert_eq!(first.text.as_bytes(), draw("1", "0.9").output().unwrap().stdout);
    let narrow = answer(&mut draw("1", "0"));
    assert_eq!(narrow.generated, narrow.likeliest());

    let spelling = Model::spelling(">a€ü".as_bytes());
    spelling.save(folder.path(), &[Dtype::BF16]);
    write(folder.path(), "tokenizer_config.json", &json!({"eos_token": "</s>"}));
    assert_eq!(answer(&mut llama(&folder, ">")).text, "a€ü\n");
}

#[test]
fn where_files_disagree_the_choice_is_that_of_transformers() {
    // Saving a model as one file leaves the index of an earlier one behind.
    let folder = tempdir().unwrap();
    Model::spelling(b">old").save(folder.path(), &[Dtype::BF16, Dtype::BF16]);
    let mut model = Model::new(1, false);
    model.use_scaled_rope();
    model.save(folder.path(), &[Dtype::BF16]);
    let mut config = model.config.clone();
    config["tie_word_embeddings"] = json!(true);
    config["original_max_position_embeddings"] = json!(64);
    config["rope_scaling"]["original_max_position_embeddings"] = json!(4096);
    write(folder.path(), "config.json", &config);
    let mut command = llama(&folder, "Why is the sky so blue today?");
    answer(command.env("CROQ_DEVICE", "cpu").args(["--max-tokens", "2"])).assert_logits_of(&model);
}

#[test]
fn each_mistake_is_one_line() {
    let folder = tempdir().unwrap();
    let model = Model::new(1, true);
    model.save(folder.path(), &[Dtype::BF16]);
    for (key, value, message) in [
        ("model_type", json!("gpt2"), "`model_type` is \"gpt2\", but it must be \"llama\""),
        ("attention_bias", json!(true), "`attention_bias` is true, but only false is implemented"),
        ("hidden_act", json!("gelu"), "`hidden_act` is \"gelu\", but only \"silu\" is implemented"),
        ("rope_scaling", json!({"type": "yarn"}), "the RoPE type is `yarn`"),
        ("head_dim", json!(100), "the head size is 100"),
        ("num_attention_heads", json!(0), "`num_attention_heads` is 0"),
        (
            "intermediate_size",
            json!(64),
            "gate_proj.weight` has shape [45, 296], but config.json implies [64, 296]",
        ),
        ("tie_word_embeddings", json!(false), "the weights have no tensor `lm_head.weight`"),
        ("max_position_embeddings", json!(6), "the prompt has 6 tokens, and fills the model's context of 6"),
        ("vocab_size", json!(200), "a token beyond the model's vocabulary of 200"),
    ] {
        let mut config = model.config.clone();
        config[key] = value;
        write(folder.path(), "config.json", &config);
        let line = refusal(&mut llama(&folder, "Hello"));
        assert!(line.contains(message), "{line}");
    }

    let mut config = model.config.clone();
    config["max_position_embeddings"] = json!(1 << 30);
    write(folder.path(), "config.json", &config);
    let line = refusal(llama(&folder, "Hello").args(["--max-tokens", "1000000000"]));
    assert!(line.contains("out of memory"), "{line}");

    assert!(refusal(&mut llama(folder.path().join("model.safetensors"), "Hello")).contains("is a file"));
    assert!(refusal(llama(&folder, "Hello").args(["--temperature", "-1"])).contains("not negative"));
    fs::write(folder.path().join("model.safetensors"), "cut short").unwrap();
    assert!(refusal(&mut llama(&folder, "Hello")).contains("model.safetensors is damaged"));
    fs::write(folder.path().join("chat_template.jinja"), "{{ raise_exception('no users') }}").unwrap();
    assert!(refusal(&mut llama(&folder, "Hello")).contains("no users"));
    fs::remove_file(folder.path().join("chat_template.jinja")).unwrap();
    for file in ["model.safetensors", "tokenizer.json", "config.json"] {
        fs::remove_file(folder.path().join(file)).unwrap();
        assert!(refusal(&mut llama(&folder, "Hello")).ends_with(&format!("has no {file}")));
    }
    assert!(refusal(&mut llama(folder.path().join("absent"), "Hello")).contains("is neither a folder nor"));
}

#[test]
fn a_model_on_the_hub_is_downloaded_once() {
    let [files, home] = [(); 2].map(|()| tempdir().unwrap());
    Model::spelling(b">hub").save(files.path(), &[Dtype::BF16, Dtype::F32]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let served = files.path().to_owned();
    thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let head: Vec<String> = BufReader::new(&stream)
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty())
                .collect();
            let file = head[0].split(' ').nth(1).unwrap().rsplit('/').next().unwrap();
            let has_token = head.iter().any(|line| line.ends_with("Bearer secret"));
            let (status, body) = match fs::read(served.join(file)) {
                _ if !has_token => (401, Vec::new()),
                Ok(body) => (200, body),
                Err(_) => (404, Vec::new()),
            };
            write!(
                stream,
                "HTTP/1.1 {status} -\r\nx-repo-commit: abc\r\ncontent-length: {}\r\n\r\n",
                body.len()
            )
            .unwrap();
            stream.write_all(if head[0].starts_with("GET") { &body } else { &[] }).unwrap();
        }
    });
    let with_token = |token| {
        let mut command = llama("owner/tiny", ">");
        command
            .args(["--max-tokens", "3"])
            .env("HF_ENDPOINT", &endpoint)
            .env("HF_HOME", home.path())
            .env("HF_TOKEN", token);
        command
    };
    fs::write(home.path().join("token"), "secret").unwrap();
    assert!(refusal(&mut with_token("wrong")).contains("set HF_TOKEN"));
    // An empty variable counts as none, so the saved token is sent.
    assert_eq!(answer(&mut with_token("")).text, "hub\n");
    // Any request would be refused.
    assert_eq!(answer(&mut with_token("wrong")).text, "hub\n");
}
