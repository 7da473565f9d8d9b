use super::{MASK, command, path, program, source};

fn mask(arguments: &[&str]) -> String {
    command(&[&["job"], arguments].concat())[1..].join("|")
}

#[test]
fn a_secret_in_a_command_is_masked_and_its_name_stays() {
    for (arguments, shown) in [
        (&["--hf-token", "abc", "--lr", "0.1"][..], "--hf-token|***|--lr|0.1"),
        (&["--db_password=two words&more", "x"], "--db_password=***|x"),
        (
            &["logger.wandb.apiKey=abc", "+AWS_SECRET_ACCESS_KEY=a/b+c"],
            "logger.wandb.apiKey=***|+AWS_SECRET_ACCESS_KEY=***",
        ),
        (&["HF_TOKEN=abc python t.py --pass 'a b' -v"], "HF_TOKEN=*** python t.py --pass '***' -v"),
        (
            &["postgres://ann:p@s/s@db:5432/runs", "https://tok@git/x"],
            "postgres://ann:***@db:5432/runs|https://***@git/x",
        ),
        (&["https://store/data?sig=abc&part=2&x=abcdef"], "https://store/data?sig=***&part=2&x=***"),
        (&[r#"{"api_key": "a b", "n": 1}"#], r#"{"api_key": "***", "n": 1}"#),
        (&[r#"{\"secretKey\":\"a b\",\"n\":1}"#], r#"{\"secretKey\":\"***\",\"n\":1}"#),
        (&["-H", "Authorization: Token abc", "-H", "X-Team: abc"], "-H|Authorization:***|-H|X-Team:***"),
        (&["--extra", "Authorization: Token abc"], "--extra|Authorization: ***"),
        (&["--secretKey", "abc", "Name=a;AccountKey=abc==;Tail=b"], "--secretKey|***|Name=a;AccountKey=***;Tail=b"),
        (&["-u", "ann:abc", "-uann:abc", "-p", "abc", "-pAbc1", "-p", "80"], "-u|ann:***|-uann:***|-p|***|-p***|-p|80"),
        (&["-c", "login('abc')", "-cconnect('abc')", "a\nb"], "-c|***|-c***|***"),
        (&["login", "abc", "DATA.TOKEN", "abc", "ann:abc@tcp(db)"], "login|***|DATA.TOKEN|***|ann:***@tcp(db)"),
        (&["hf_abcdefghijklmnopqrstuvwxyz", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"], "***|***"),
        (&["/runs/0f3a9c1d7b2e4f6a8c0d/last", "123e4567-e89b-12d3-a456-426614174000"], "/runs/***/last|***"),
    ] {
        assert_eq!(mask(arguments), shown);
    }
}

#[test]
fn a_trainers_usual_arguments_stay() {
    let arguments = "-u train.py -c config.yaml --tokenizer gpt2 --max_new_tokens=512 --use-auth-token --keys monkey=1 token \
                     hf_cache_for_the_large_models s3://bucket/key/run@3 meta-llama/Meta-Llama-3-8B-Instruct \
                     /data/imagenet21k/train2017 lr1e-4_bs32_ep10 AutoModelForCausalLM --init tcp://node7:29500";
    let arguments: Vec<&str> = arguments.split(' ').collect();
    assert_eq!(mask(&arguments), arguments.join("|"));
}

#[test]
fn a_secret_in_a_source_line_is_masked() {
    for line in [
        r#"model = load("llama", token="§", device="cuda")"#,
        r#"rows = read("postgres://ann:§@db/runs").cuda()"#,
        r#"os.environ["HF_TOKEN"] = '§'; x = f()"#,
        r#"get(url, headers={"Authorization": f"§", "Accept": "json"})"#,
        r#"get(url, auth=("§", "§"), mode="raw")"#,
        r#"token = os.getenv("HF_TOKEN", "§")"#,
        r#"api_key: str = b"§""#,
        r#"run(["curl", "--password", "§"]); run("curl -u ann:§ host")"#,
        r#"x = login("§").load()  # password=§"#,
        r#"const char *secretKey = "§"; cudaMalloc(&p, n); // token: §"#,
        r#"connect(config="{\"password\": \"§\"}")"#,
    ] {
        assert_eq!(source(&line.replace('§', "hunter2")), line.replace('§', MASK));
    }
    assert_eq!(source("f(password=123456, size=123456)"), "f(password=***, size=123456)");
    assert_eq!(source(r#"f(password="my_password")"#), r#"f(password="***")"#);
}

#[test]
fn a_models_usual_lines_stay() {
    for line in [
        r#"key = torch.randn(4096, device="cuda")"#,
        r#"next_token = sample(logits, "greedy")[:, -1]"#,
        r#"def load(token): return torch.empty(8 << 20, device="cuda")"#,
        r#"scores = torch.einsum("bhqd,bhkd->bhqk", query, key) // 2"#,
        r#"model = load(name, token=token, dtype="auto")"#,
        r#"cache["key"] = batch["input_ids"].to("cuda:0")  # it's kept"#,
    ] {
        assert_eq!(source(line), line);
    }
}

#[test]
fn of_another_process_only_the_program_and_its_script_are_shown() {
    for (arguments, shown) in [
        (&["python", "-u", "serve.py", "abc"][..], "python serve.py"),
        (&["/env/python3", "-m", "vllm.server", "--x", "abc"], "/env/python3 -m vllm.server"),
        (&["python", "/env/bin/torchrun", "abc"], "python /env/bin/torchrun"),
        (&["python", "-c", "import a.py"], "python"),
        (&["trainer", "abc"], "trainer"),
        (&["worker --id abc"], "worker"),
    ] {
        assert_eq!(program(arguments).as_deref(), Some(shown));
    }
}

proptest::proptest! {
    #[test]
    fn any_text_can_be_masked(any in r#"(token|auth|-u|-p|://|Bearer |[-=:@'" /é\\#?\[(,\x00]|\PC){0,20}"#) {
        _ = (mask(&[&any, &any]), source(&any), path(&any), program(&[&any, &any]));
    }
}
