//! Writes variables so that each shell reads back exactly their values.

use super::Environment;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    #[value(alias = "bash", alias = "zsh")]
    Sh,
    Fish,
    #[value(alias = "pwsh")]
    Powershell,
    Dotenv,
    Json,
}

impl Format {
    pub fn write(self, environment: &Environment) -> String {
        let variables = environment
            .0
            .iter()
            .map(|(name, value)| (name, self.quote(value)));
        let lines = variables.map(|(name, value)| match self {
            Self::Sh => format!("export {name}={value}"),
            Self::Fish => format!("set -gx {name} {value}"),
            Self::Powershell => format!("$env:{name} = {value}"),
            Self::Dotenv => format!("{name}={value}"),
            Self::Json => format!("\"{name}\":{value}"),
        });
        let lines: Vec<_> = lines.collect();
        match self {
            Self::Json => format!("{{{}}}\n", lines.join(",")),
            // The semicolons keep it working where an unquoted $(...) joins the lines.
            Self::Fish | Self::Powershell => lines.join(";\n") + "\n",
            Self::Sh | Self::Dotenv => lines.join("\n") + "\n",
        }
    }

    pub fn quote(self, value: &str) -> String {
        let is_plain = !value.is_empty()
            && value
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_./:,@%+=".contains(c));
        match self {
            Self::Sh | Self::Fish | Self::Dotenv if is_plain && !value.starts_with(['=', '%']) => {
                value.into()
            }
            Self::Sh => format!("'{}'", value.replace('\'', r"'\''")),
            Self::Fish => format!("'{}'", value.replace('\\', r"\\").replace('\'', r"\'")),
            // PowerShell takes curly quotes for straight ones.
            Self::Powershell => format!(
                "'{}'",
                ["'", "‘", "’", "‚", "‛"]
                    .iter()
                    .fold(value.to_owned(), |value, quote| value
                        .replace(quote, &quote.repeat(2)))
            ),
            // Only inside single quotes do all dotenv readers leave `$` and `\` alone.
            Self::Dotenv if !value.contains(['\'', '\n']) => format!("'{value}'"),
            Self::Dotenv | Self::Json => serde_json::Value::from(value).to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_quotes_in_its_own_way() {
        let value = r#"it's a "$x" \ ’"#;
        for (format, quoted) in [
            (Format::Sh, r#"'it'\''s a "$x" \ ’'"#),
            (Format::Fish, r#"'it\'s a "$x" \\ ’'"#),
            (Format::Powershell, r#"'it''s a "$x" \ ’’'"#),
            (Format::Dotenv, r#""it's a \"$x\" \\ ’""#),
        ] {
            assert_eq!(format.quote(value), quoted);
        }
        assert_eq!(
            ["/a b/$c", "http://a:1"].map(|value| Format::Dotenv.quote(value)),
            ["'/a b/$c'", "http://a:1"]
        );
    }
}
