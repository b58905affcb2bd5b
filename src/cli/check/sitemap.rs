//! The URLs of a sitemap: the text of each `<loc>` that stands directly in a `<url>`.

use std::io::{self, BufRead, Read, Take};

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::Event;
use quick_xml::name::QName;

use super::rows::{Fault, MAX_ROW, Text};

const MAX_DEPTH: usize = 32;
const MAX_NAME: usize = 1024;

/// Whether the first element is that of a sitemap, or of an index of sitemaps.
pub fn is_sitemap(text: &mut dyn Text) -> io::Result<bool> {
    let mut reader = open(text)?;
    let mut buffer = Vec::new();
    loop {
        match reader.read_event_into(&mut buffer) {
            Ok(Event::Start(root)) => {
                let name = root.local_name().into_inner();
                return Ok(matches!(name, "urlset" | "sitemapindex"));
            }
            // A browser puts a sentence above the XML that it shows, but a list has URLs there.
            Ok(Event::Text(text)) if text.contains("://") => return Ok(false),
            Ok(Event::Eof) | Err(_) => return Ok(false),
            Ok(_) => buffer.clear(),
        }
    }
}

/// Hands over each URL in turn. Sitemaps that were joined into one file read as one.
pub fn read(
    text: &mut dyn Text,
    mut found: impl FnMut(&str) -> io::Result<()>,
) -> Result<(), Fault> {
    let mut reader = open(text)?;
    let mut walk = Walk::default();
    let mut buffer = Vec::new();
    let fault = loop {
        buffer.clear();
        reader.get_mut().set_limit(MAX_ROW);
        let event = reader.read_event_into(&mut buffer);
        if reader.get_ref().limit() == 0 || walk.url.len() as u64 > MAX_ROW {
            break "has a tag or a text of more than 4 MiB; remove it".into();
        }
        match event {
            Ok(Event::Eof) if walk.open.is_empty() => return Ok(()),
            Ok(event) => match walk.step(&event) {
                Ok(Some(url)) => found(&url)?,
                Ok(None) => {}
                Err(fault) => break fault.into(),
            },
            Err(error) => break format!("is not valid XML ({error}); mend it, or fetch it again"),
        }
    };
    let offset = reader.buffer_position();
    Err(Fault::in_line(line_at(text, offset)?, fault))
}

fn open(text: &mut dyn Text) -> io::Result<Reader<Take<&mut dyn Text>>> {
    text.rewind()?;
    let mut reader = Reader::from_reader(text.take(MAX_ROW));
    // Many sites leave the & of a query unescaped.
    reader.config_mut().allow_dangling_amp = true;
    reader.config_mut().expand_empty_elements = true;
    Ok(reader)
}

fn line_at(text: &mut dyn Text, offset: u64) -> io::Result<u64> {
    text.rewind()?;
    let mut above = text.take(offset);
    let mut number = 0;
    while above.skip_until(b'\n')? > 0 {
        number += 1;
    }
    Ok(number)
}

#[derive(Default)]
struct Walk {
    /// The names of the elements that are open, from the root down.
    open: Vec<String>,
    url: String,
}

impl Walk {
    /// Returns a URL when its element ends.
    fn step(&mut self, event: &Event) -> Result<Option<String>, &'static str> {
        match event {
            Event::Start(element) => self.enter(element.name())?,
            Event::End(_) => {
                let url = self.is_in_loc().then(|| std::mem::take(&mut self.url));
                self.open.pop();
                return Ok(url);
            }
            Event::Eof => return Err("ends in the middle of the sitemap; fetch it again"),
            Event::Text(text) if self.open.is_empty() && text.contains("://") => {
                return Err(
                    "ends a text with URLs outside the sitemap; put it in a file of its own",
                );
            }
            _ if !self.is_in_loc() => {}
            Event::Text(text) => self.url.push_str(text),
            Event::CData(text) => self.url.push_str(text),
            Event::GeneralRef(name) => {
                // What is no entity is part of a query, as in ?a=1&b=2;c.
                let written = format!("&{};", &**name);
                self.url += unescape(&written).as_deref().unwrap_or(&written);
            }
            _ => {}
        }
        Ok(None)
    }

    fn enter(&mut self, name: QName) -> Result<(), &'static str> {
        if self.open.is_empty() && name.local_name().into_inner() == "sitemapindex" {
            return Err(
                "starts an index of sitemaps, which lists no pages; download the sitemaps that it names, and check those",
            );
        }
        if self.open.len() == MAX_DEPTH || name.0.len() > MAX_NAME {
            return Err("has an element that is too deep or too long for a sitemap; remove it");
        }
        self.open.push(name.0.into());
        Ok(())
    }

    /// An extension's `<image:loc>` has another prefix than its `<url>`.
    fn is_in_loc(&self) -> bool {
        let [_, url, loc] = &self.open[..] else {
            return false;
        };
        let (url, url_prefix) = QName(url).decompose();
        let (loc, loc_prefix) = QName(loc).decompose();
        url.into_inner() == "url" && loc.into_inner() == "loc" && url_prefix == loc_prefix
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    fn urls(xml: &str) -> Result<Vec<String>, Fault> {
        let mut text = Cursor::new(xml);
        let mut urls = Vec::new();
        assert!(is_sitemap(&mut text)?, "{xml}");
        read(&mut text, |url| {
            urls.push(url.trim().into());
            Ok(())
        })?;
        Ok(urls)
    }

    #[test]
    fn every_usual_way_of_writing_a_url_reads_alike() {
        const URL: &str = "http://a.test/?a=1&b=2;c&d";
        for xml in [
            "<urlset><url><loc>http://a.test/?a=1&amp;b=2;c&#x26;d</loc></url></urlset>",
            "\n<?xml version='1.0'?><!-- by http://x.test --><urlset><url><loc>\n URL\n</loc></url></urlset>",
            "<urlset><url><loc><![CDATA[URL]]></loc><!-- <loc>x</loc> --></url></urlset>",
            "<s:urlset xmlns:s='x'><s:url><s:loc>URL</s:loc></s:url></s:urlset>",
            "<urlset><url><i:image><i:loc>x</i:loc></i:image><i:loc>x</i:loc><loc>URL</loc></url></urlset>",
            "The tree is shown below.\n<urlset/><urlset><url><loc>URL</loc></url></urlset>",
        ] {
            assert_eq!(urls(&xml.replace("URL", URL)).unwrap(), [URL], "{xml}");
        }
    }

    #[test]
    fn a_sitemap_that_would_lose_urls_is_an_error() {
        let long = format!("<urlset><!--{}", "x".repeat(MAX_ROW as usize));
        for (xml, words) in [
            ("<?xml?>\n<sitemapindex/>", "line 2 starts an index"),
            ("<urlset/>\n\n<sitemapindex/>", "line 3 starts an index"),
            ("<urlset>\n<url><loc>http://a", "line 2 ends in the middle"),
            ("<urlset>\n<url>\n</urlset>", "line 3 is not valid XML"),
            ("<urlset/>\nhttp://a.test/", "outside the sitemap"),
            (&"<urlset>".repeat(40), "too deep"),
            (&long, "4 MiB"),
        ] {
            let fault = format!("{:?}", urls(xml).unwrap_err());
            assert!(fault.contains(words), "{fault}");
        }
    }

    #[test]
    fn other_text_is_no_sitemap() {
        for text in ["", "<html><urlset/>", "url,note\nhttp://a.test/,<urlset>"] {
            assert!(!is_sitemap(&mut Cursor::new(text)).unwrap(), "{text}");
        }
    }
}
