//! Maintenance windows and freezes.

use jiff::civil::{Date, DateTime, Weekday};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan, Zoned};
use osupgrade_api::{Day, Freeze, Window};

use super::clock::Clock;
use super::wait::Wait;

/// The freeze in force, if any; of several, the one that ends last.
pub(super) fn frozen(freezes: &[Freeze], clock: &Clock) -> Option<Wait> {
    let in_force = |f: &&Freeze| clock.has_reached(f.start.0) && !clock.has_reached(f.end.0);
    let freeze = freezes.iter().filter(in_force).max_by_key(|freeze| freeze.end.0)?;
    Some(Wait::Freeze { name: freeze.name.clone(), until: freeze.end.0 })
}

/// The next opening, unless a window is open now or there are none. `Err` says which is malformed.
pub(super) fn closed(windows: &[Window], clock: &Clock) -> Result<Option<Wait>, String> {
    let mut openings = Vec::new();
    for (index, window) in windows.iter().enumerate() {
        let around = openings_around(window, clock.now());
        openings.extend(around.map_err(|problem| format!("rollout.windows[{index}]: {problem}"))?);
    }
    openings.retain(|(_, end)| !clock.has_reached(*end));
    let next = openings.into_iter().map(|(start, _)| start).min();
    Ok(next
        .filter(|start| !clock.has_reached(start.timestamp()))
        .map(|opens| Wait::Window { opens }))
}

/// Start and end of each opening from yesterday to a week ahead.
fn openings_around(window: &Window, now: Timestamp) -> Result<Vec<(Zoned, Timestamp)>, String> {
    let zone = TimeZone::get(&window.time_zone)
        .map_err(|_| format!("{:?} is not a time zone such as Europe/Berlin", window.time_zone))?;
    let start = since_midnight(&window.start)?;
    let mut end = since_midnight(&window.end)?;
    if end <= start {
        end += SignedDuration::from_hours(24);
    }
    let yesterday = now.to_zoned(zone.clone()).date().saturating_sub(1.day());
    let days = yesterday.series(1.day()).take(9);
    days.filter(|date| window.days.is_empty() || window.days.contains(&day(*date)))
        .map(|date| opening(date, start, end, &zone).map_err(|error| error.to_string()))
        .collect()
}

/// A time that the clocks skip comes as much later as they jump; one that they repeat counts the
/// first time. A window that this would leave no time keeps its usual length.
fn opening(
    date: Date,
    start: SignedDuration,
    end: SignedDuration,
    zone: &TimeZone,
) -> Result<(Zoned, Timestamp), jiff::Error> {
    let at = |time| zone.to_ambiguous_zoned(DateTime::from(date).checked_add(time)?).compatible();
    let (opens, closes) = (at(start)?, at(end)?);
    let closes = if closes > opens { closes } else { opens.checked_add(end - start)? };
    Ok((opens, closes.timestamp()))
}

fn since_midnight(text: &str) -> Result<SignedDuration, String> {
    let parse = || {
        let (hours, minutes) = text.split_once(':')?;
        let (hours, minutes): (u8, u8) = (hours.parse().ok()?, minutes.parse().ok()?);
        let total = i64::from(hours) * 60 + i64::from(minutes);
        (minutes < 60 && total <= 24 * 60).then(|| SignedDuration::from_mins(total))
    };
    parse().ok_or_else(|| format!("{text:?} is not a time such as \"22:00\""))
}

fn day(date: Date) -> Day {
    match date.weekday() {
        Weekday::Monday => Day::Mon,
        Weekday::Tuesday => Day::Tue,
        Weekday::Wednesday => Day::Wed,
        Weekday::Thursday => Day::Thu,
        Weekday::Friday => Day::Fri,
        Weekday::Saturday => Day::Sat,
        Weekday::Sunday => Day::Sun,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(days: &[Day], start: &str, end: &str) -> Window {
        let time_zone = "Europe/Berlin".into();
        Window { days: days.to_vec(), start: start.into(), end: end.into(), time_zone }
    }

    fn wait(windows: &[Window], now: Timestamp) -> Option<String> {
        closed(windows, &Clock::new(now)).unwrap().map(|wait| wait.to_string())
    }

    /// When the window opens and closes in the 20 hours after `from`, found by the clock's wake-ups.
    fn changes(window: Window, from: &str) -> Vec<String> {
        let (from, windows): (Timestamp, _) = (from.parse().unwrap(), [window]);
        let (mut now, mut open, mut changes) = (from, false, Vec::new());
        while now < from + 20.hours() {
            let clock = Clock::new(now);
            if closed(&windows, &clock).unwrap().is_none() != open {
                open = !open;
                changes.push(now.strftime("%H:%M").to_string());
            }
            now = clock.wake().unwrap();
        }
        changes
    }

    #[test]
    fn the_day_names_the_start_of_a_window_across_midnight() {
        let friday = [window(&[Day::Fri], "21:00", "05:00")];
        assert_eq!(wait(&friday, "2026-12-26T00:49+01".parse().unwrap()), None);
        assert_eq!(
            wait(&friday, "2026-12-25T00:49+01".parse().unwrap()).unwrap(),
            "the next window opens on Fri 2026-12-25 at 21:00 Europe/Berlin"
        );
        let after = wait(&friday, "2026-12-26T05:00+01".parse().unwrap()).unwrap();
        assert!(after.contains("Fri 2027-01-01"), "{after}");
    }

    #[test]
    fn a_window_opens_once_on_the_nights_when_clocks_change() {
        let (spring, autumn) = ("2027-03-27T20:00Z", "2027-10-30T20:00Z");
        assert_eq!(changes(window(&[], "02:30", "03:00"), spring), ["01:30", "02:00"]);
        assert_eq!(changes(window(&[], "02:30", "05:00"), spring), ["01:30", "03:00"]);
        assert_eq!(changes(window(&[], "02:30", "02:45"), autumn), ["00:30", "00:45"]);
        assert_eq!(changes(window(&[], "23:00", "04:00"), autumn), ["21:00", "03:00"]);
    }

    #[test]
    fn windows_that_touch_leave_no_gap() {
        let weekend = [window(&[Day::Sat, Day::Sun], "00:00", "24:00")];
        assert_eq!(wait(&weekend, "2026-12-27T00:00+01".parse().unwrap()), None);
        assert_eq!(wait(&[], Timestamp::UNIX_EPOCH), None);
    }

    #[test]
    fn a_malformed_window_is_named() {
        let windows = [Window::default(), Window { time_zone: "Mars".into(), ..Window::default() }];
        let problem = closed(&windows, &Clock::new(Timestamp::UNIX_EPOCH)).unwrap_err();
        assert_eq!(
            problem,
            "rollout.windows[1]: \"Mars\" is not a time zone such as Europe/Berlin"
        );
    }
}
