//! Shows a run's progress on the terminal's last row.
//!
//! The command writes to the same terminal, and its cursor may be anywhere. So that row is taken out
//! of the scrolling region, and each drawing is one write that puts the cursor back.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use terminal_size::{Height, Width, terminal_size_of};

/// A quick command gets no status line.
const FIRST_AFTER: Duration = Duration::from_secs(3);
const EVERY: Duration = Duration::from_secs(1);
const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
const ERASE_ROW: &str = "\x1b[2K";
/// Down and up again, which scrolls if the cursor is on the last row, and keeps its column.
const MAKE_ROOM: &str = "\x1bD\x1bM";
const SCROLL_ALL_ROWS: &str = "\x1b[r";

/// Keeps a line of ASCII text on the screen until it is dropped.
pub struct StatusLine(Option<(Sender<()>, JoinHandle<()>)>);

impl StatusLine {
    /// `None` if stderr is no terminal that can show it.
    pub fn start(text: impl Fn() -> String + Send + 'static) -> Option<Self> {
        let is_capable = std::env::var_os("TERM").is_some_and(|name| name != "dumb");
        if !is_capable || !io::stderr().is_terminal() {
            return None;
        }
        let (running, stopped) = channel();
        let draw = move || {
            let mut screen = Screen::default();
            let mut pause = FIRST_AFTER;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                write(&screen.draw(usable_size(), &text()));
                pause = EVERY;
            }
            write(&screen.clear());
        };
        Some(Self(Some((running, Builder::new().spawn(draw).ok()?))))
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.0.take() {
            drop(running);
            let _ = thread.join();
        }
    }
}

fn write(codes: &str) {
    let _ = io::stderr().write_all(codes.as_bytes());
}

/// The terminal's columns and rows. `None` while another job, an editor or a pager has it.
fn usable_size() -> Option<(u16, u16)> {
    let (Width(columns), Height(rows)) = terminal_size_of(io::stderr())?;
    (rows > 2 && is_ours_and_in_line_mode()).then_some((columns, rows))
}

#[cfg(unix)]
fn is_ours_and_in_line_mode() -> bool {
    use nix::sys::termios::{LocalFlags, tcgetattr};
    use nix::unistd::{getpgrp, tcgetpgrp};

    tcgetpgrp(io::stderr()) == Ok(getpgrp())
        && tcgetattr(io::stderr()).is_ok_and(|mode| mode.local_flags.contains(LocalFlags::ICANON))
}

#[cfg(not(unix))]
fn is_ours_and_in_line_mode() -> bool {
    false
}

/// Works out the control codes that a terminal needs.
#[derive(Default)]
struct Screen {
    /// The row that holds the line, while there is one.
    row: Option<u16>,
}

impl Screen {
    fn draw(&mut self, size: Option<(u16, u16)>, text: &str) -> String {
        let Some((columns, rows)) = size else {
            return self.clear();
        };
        let mut codes = String::new();
        if self.row != Some(rows) {
            // A window that has shrunk has the command's output on its last row.
            self.row.take_if(|row| *row > rows);
            codes = self.clear() + MAKE_ROOM;
            self.row = Some(rows);
        }
        // Text in the last column would wrap.
        let width = usize::from(columns).saturating_sub(1);
        let above = rows - 1;
        format!(
            "{codes}{SAVE_CURSOR}\x1b[1;{above}r\x1b[{rows};1H{ERASE_ROW}\x1b[0;7m{text:.width$}\x1b[m{RESTORE_CURSOR}"
        )
    }

    fn clear(&mut self) -> String {
        self.row.take().map_or(String::new(), |row| {
            format!("{SAVE_CURSOR}{SCROLL_ALL_ROWS}\x1b[{row};1H{ERASE_ROW}{RESTORE_CURSOR}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_row_is_reserved_once_and_given_back_when_the_terminal_is_taken() {
        let mut screen = Screen::default();
        assert_eq!(screen.draw(None, "text"), "");
        let first = screen.draw(Some((6, 24)), "12345678");
        let again = screen.draw(Some((6, 24)), "12345678");
        assert_eq!(first, format!("{MAKE_ROOM}{again}"));
        assert!(again.contains("\x1b[1;23r\x1b[24;1H") && again.contains("m12345\x1b"));
        assert!(again.starts_with(SAVE_CURSOR) && again.ends_with(RESTORE_CURSOR));
        assert!(screen.draw(None, "text").contains(SCROLL_ALL_ROWS));
        assert_eq!(screen.clear(), "");
    }
}
