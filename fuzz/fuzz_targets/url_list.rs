//! Any file is a list or a clear error, and a table's rows are as wide as its header.

#![no_main]

use crawlgate_fuzz::list::List;
use crawlgate_fuzz::text::decode_saved;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let text = decode_saved(file);
    let Ok(list) = List::parse(&text) else { return };
    assert!(list.entries.len() <= text.lines().count());
    for entry in &list.entries {
        assert_eq!(entry.cells.len(), list.columns.as_ref().map_or(0, Vec::len));
        // The URL that is judged must be the one that is printed.
        if let (Some(columns), None) = (&list.columns, entry.fault) {
            let column = columns.iter().position(|name| name == "url");
            assert_eq!(column.map(|column| &entry.cells[column]), Some(&entry.url));
        }
    }
});
