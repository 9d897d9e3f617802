use std::fs;

use crate::common::Sandbox;
use crate::{health, initialised};

const SETTINGS: &str = ".pi/settings.json";

fn settings(sandbox: &Sandbox) -> String {
    fs::read_to_string(sandbox.path(SETTINGS)).unwrap()
}

#[test]
fn new_settings_link_three_directories_and_no_packages() {
    let sandbox = Sandbox::new();
    sandbox.workfs(&["init", "--bridge"]).ok();
    let expected = r#"{
  "skills": ["../agent-workspace/pi/skills"],
  "prompts": ["../agent-workspace/pi/prompts"],
  "extensions": ["../agent-workspace/pi/extensions/enabled"]
}
"#;
    assert_eq!(settings(&sandbox), expected);
    assert!(!sandbox.workfs(&["init", "--bridge"]).ok().contains("added"));
}

#[test]
fn every_other_byte_of_the_settings_stays() {
    let sandbox = initialised();
    let before = "{\r\n\t\"z\": 1e3,\r\n\t\"skills\": [\r\n\t\t{\"a\": 1}@1\r\n\t],\r\n\t\"prompts\": [@2],\r\n\t\"a\": \"\\u00e9\"@3\r\n}";
    sandbox.write(
        "real.json",
        before.replace("@1", "").replace("@2", "").replace("@3", ""),
    );
    sandbox
        .sh("chmod 640 real.json; mkdir .pi; ln -s ../real.json .pi/settings.json")
        .ok();
    sandbox.workfs(&["init", "--bridge"]).ok();
    let after = before
        .replace("@1", ",\r\n\t\t\"../agent-workspace/pi/skills\"")
        .replace("@2", "\"../agent-workspace/pi/prompts\"")
        .replace(
            "@3",
            ",\r\n\t\"extensions\": [\"../agent-workspace/pi/extensions/enabled\"]",
        );
    assert_eq!(settings(&sandbox), after);
    assert_eq!(
        sandbox
            .sh("test -L .pi/settings.json; stat -c %a real.json")
            .ok(),
        "640\n"
    );
}

#[test]
fn an_absent_key_is_healthy_and_one_without_the_entry_is_not() {
    let sandbox = initialised();
    sandbox.write(SETTINGS, r#"{"theme": "dark"}"#);
    assert_eq!(health(&sandbox), (0, vec![]));
    sandbox.write(SETTINGS, r#"{"skills": ["mine"]}"#);
    let (status, found) = health(&sandbox);
    assert!(
        status == 1 && found.len() == 1 && found[0].contains("bridge-unlinked"),
        "{found:?}"
    );
    sandbox.workfs(&["init", "--bridge"]).ok();
    assert_eq!(health(&sandbox), (0, vec![]));
}

#[test]
fn loading_staged_extensions_is_reported() {
    let sandbox = initialised();
    sandbox.write(
        SETTINGS,
        r#"{"extensions": ["../agent-workspace/pi/extensions/staged/"]}"#,
    );
    assert!(
        health(&sandbox)
            .1
            .iter()
            .any(|found| found.contains("bridge-loads-staged"))
    );
}

#[test]
fn settings_that_cannot_be_edited_safely_are_left_alone() {
    let sandbox = initialised();
    for (text, cause) in [
        ("{\"a\": 1,}", "is not JSON"),
        ("[1]", "is not a JSON object"),
        ("{\"prompts\": \"x\"}", "\"prompts\" that is not an array"),
    ] {
        sandbox.write(SETTINGS, text);
        assert!(
            sandbox
                .workfs(&["init", "--bridge"])
                .fails(2)
                .contains(cause)
        );
        assert_eq!(settings(&sandbox), text);
    }
}
