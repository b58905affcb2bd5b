//! The local store's clock, which setting the machine's time does not move.

use std::time::{SystemTime, UNIX_EPOCH};

/// The machine's clocks at one moment, in nanoseconds.
pub struct Reading {
    /// Names the boot. Empty where `since_boot` is unknown.
    pub boot: String,
    pub since_boot: i64,
    pub wall: i64,
}

impl Reading {
    pub fn now() -> Self {
        let (boot, since_boot) = boot_clock().unwrap_or_default();
        let wall = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        Self {
            boot,
            since_boot,
            wall: wall.as_nanos() as i64,
        }
    }

    pub fn is_of_same_boot(&self, other: &Self) -> bool {
        !self.boot.is_empty() && self.boot == other.boot
    }

    /// Only across a reboot does the wall clock count, and never backwards.
    pub fn since(&self, earlier: &Self) -> i64 {
        if self.is_of_same_boot(earlier) {
            self.since_boot.saturating_sub(earlier.since_boot).max(0)
        } else {
            self.wall.saturating_sub(earlier.wall).max(0)
        }
    }
}

#[cfg(target_os = "linux")]
fn boot_clock() -> Option<(String, i64)> {
    use std::fs::read_to_string;
    use std::sync::LazyLock;

    use nix::time::ClockId;

    const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
    static BOOT: LazyLock<Option<String>> = LazyLock::new(|| {
        // A container may see the clock shifted.
        let shift = read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let id = read_to_string(BOOT_ID).inspect_err(|error| {
            tracing::warn!(
                "cannot read {BOOT_ID}: {error}; setting this machine's time can therefore shorten a gap. In a systemd unit, remove ProcSubset=pid"
            );
        });
        Some(id.ok()? + &shift)
    });
    let since_boot = std::time::Duration::from(ClockId::CLOCK_BOOTTIME.now().ok()?);
    Some((BOOT.clone()?, since_boot.as_nanos() as i64))
}

#[cfg(not(target_os = "linux"))]
fn boot_clock() -> Option<(String, i64)> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wall_clock_that_jumps_counts_only_across_a_reboot_and_only_forwards() {
        let reading = |boot: &str, since_boot, wall| Reading {
            boot: boot.into(),
            since_boot,
            wall,
        };
        let earlier = reading("a", 100, 5000);
        for (later, elapsed) in [
            (reading("a", 107, 9000), 7),
            (reading("a", 107, 1), 7),
            (reading("b", 3, 5060), 60),
            (reading("b", 3, 1), 0),
        ] {
            assert_eq!(later.since(&earlier), elapsed);
        }
    }
}
