//! What a `run` is called.

use std::ffi::OsString;
use std::path::Path;

/// Programs that run a script, without their version numbers.
const INTERPRETERS: &[&str] = &[
    "bash", "bun", "dash", "deno", "env", "go", "java", "node", "nodejs", "npm", "npx", "perl",
    "php", "pipenv", "poetry", "pwsh", "py", "pypy", "python", "Rscript", "ruby", "sh", "tsx",
    "uv", "uvx", "zsh",
];
/// After these comes a program's text, which is no name and may hold secrets.
const INLINE_CODE: &[&str] = &["-c", "-e", "-p", "-r", "--eval", "-Command"];
const TAKES_A_VALUE: &[&str] = &[
    "-W",
    "-X",
    "-cp",
    "-classpath",
    "--require",
    "--import",
    "--with",
];

/// `scrape.py` for `python3 -u jobs/scrape.py`.
pub fn script_name(command: &[OsString]) -> String {
    let mut words = command.iter().map(|word| word.to_string_lossy());
    let mut name = String::new();
    while let Some(word) = words.next() {
        let is_short_for_inline = word.len() <= 4 && word.starts_with('-') && word.ends_with('c');
        if INLINE_CODE.contains(&&*word) || is_short_for_inline {
            break;
        } else if TAKES_A_VALUE.contains(&&*word) {
            words.next();
        } else if name.is_empty() || !(word.starts_with('-') || word.contains('=') || word == "run")
        {
            name = Path::new(&*word)
                .file_name()
                .map_or(word.to_string(), |name| name.to_string_lossy().into());
            if !INTERPRETERS.contains(
                &name
                    .trim_end_matches(".exe")
                    .trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'),
            ) {
                break;
            }
        }
    }
    name
}

/// The time, and enough chance to tell apart the runs that cron starts together.
pub fn new_run_id() -> String {
    use std::hash::{BuildHasher, RandomState};
    let chance = RandomState::new().hash_one(std::process::id()) & 0xff_ffff;
    format!(
        "{}-{chance:06x}",
        jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_named_after_its_script_and_never_after_inline_code() {
        for (command, name) in [
            (
                "/usr/bin/python3.13 -u -W ignore jobs/scrape.py out",
                "scrape.py",
            ),
            ("env KEY=hush uv run python -m shop.crawl", "shop.crawl"),
            ("java -cp lib -jar bot.jar", "bot.jar"),
            ("curl https://a.test/", "curl"),
            ("./scrape.sh -c", "scrape.sh"),
            ("python3 -c hush()", "python3"),
            ("bash -lc hush", "bash"),
        ] {
            assert_eq!(
                script_name(&command.split(' ').map(OsString::from).collect::<Vec<_>>()),
                name
            );
        }
    }
}
