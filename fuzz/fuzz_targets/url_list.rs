//! Any file is a list or a clear error, and a table's rows are no wider than its header.

#![no_main]

use std::io::{self, Cursor};
use std::iter;

use crawlgate_fuzz::check::list;
use crawlgate_fuzz::check::unpack::Blocks;

fn unpack(file: &[u8]) -> io::Result<String> {
    let mut blocks = Blocks::open(file)?;
    iter::from_fn(|| blocks.next_block().transpose()).collect()
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Ok(text) = unpack(file) else { return };
    let mut entries = Vec::new();
    let layout = list::read(&mut Cursor::new(&text), &mut |entry| {
        entries.push(entry);
        Ok(())
    });
    let Ok(layout) = layout else { return };
    assert!(entries.len() <= text.lines().count() + text.matches("loc").count());
    for entry in &entries {
        assert!(entry.cells.len() <= layout.columns.as_ref().map_or(0, Vec::len));
        // The URL that is judged must be the one that is printed.
        if let (Some(columns), None) = (&layout.columns, entry.fault) {
            let mut cells = columns.iter().zip(&entry.cells);
            assert!(cells.any(|(name, cell)| name == "url" && *cell == entry.url));
        }
    }
});
