//! Maintenance windows and freezes.

use jiff::civil::{Date, DateTime, Weekday};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan, Zoned};
use osupgrade_api::{Day, Freeze, Rollout, Window};

use super::blocker::Blocker;

/// What the windows and freezes say at one instant.
#[derive(Default)]
pub(super) struct Schedule {
    /// Names a window that is malformed.
    pub(super) invalid: Option<Blocker>,
    /// The freeze in force; of several, the one that ends last.
    pub(super) freeze: Option<Blocker>,
    /// The next opening, unless a window is open now or there are none.
    pub(super) closed_window: Option<Blocker>,
    /// When a window or a freeze next starts or ends.
    pub(super) next_change: Option<Timestamp>,
}

impl Schedule {
    pub(super) fn at(rollout: &Rollout, now: Timestamp) -> Self {
        let mut openings = Vec::new();
        for (index, window) in rollout.windows.iter().enumerate() {
            match openings_around(window, now) {
                Ok(around) => openings.extend(around.into_iter().filter(|(_, end)| now < *end)),
                Err(problem) => {
                    let problem = format!("rollout.windows[{index}]: {problem}");
                    return Self {
                        invalid: Some(Blocker::InvalidSpec(problem)),
                        ..Self::default()
                    };
                }
            }
        }
        let next = openings.iter().map(|(start, _)| start).min();
        let next = next.filter(|start| now < start.timestamp());
        let in_force = |freeze: &&Freeze| (freeze.start.0..freeze.end.0).contains(&now);
        let freeze = rollout.freezes.iter().filter(in_force).max_by_key(|freeze| freeze.end.0);
        let edges = (openings.iter().flat_map(|(start, end)| [start.timestamp(), *end]))
            .chain(rollout.freezes.iter().flat_map(|freeze| [freeze.start.0, freeze.end.0]));
        Self {
            invalid: None,
            freeze: freeze.map(|f| Blocker::Freeze { name: f.name.clone(), until: f.end.0 }),
            closed_window: next.map(|opens| Blocker::Window { opens: opens.clone() }),
            next_change: edges.filter(|edge| *edge > now).min(),
        }
    }

    /// For an urgent version, which no window or freeze holds. A malformed window is still an error.
    pub(super) fn lifted(self) -> Self {
        Self { invalid: self.invalid, ..Self::default() }
    }
}

/// Start and end of the first three openings from yesterday on. Yesterday's may still be open, and
/// it and today's may both be over, so the third is the first that is sure to lie ahead.
fn openings_around(window: &Window, now: Timestamp) -> Result<Vec<(Zoned, Timestamp)>, String> {
    let zone = TimeZone::get(&window.time_zone)
        .map_err(|_| format!("{:?} is not a time zone such as Europe/Berlin", window.time_zone))?;
    let start = since_midnight(&window.start)?;
    let mut end = since_midnight(&window.end)?;
    if end <= start {
        end += SignedDuration::from_hours(24);
    }
    if let Some(week) = window.weeks_of_month.iter().find(|week| !matches!(week, -1 | 1..=5)) {
        return Err(format!("{week} is not a week of the month: 1 to 5, or -1 for the last"));
    }
    let yesterday = now.to_zoned(zone.clone()).date().saturating_sub(1.day());
    let days = yesterday.series(1.day()).filter(|date| opens_on(window, *date)).take(3);
    days.map(|date| opening(date, start, end, &zone).map_err(|error| error.to_string())).collect()
}

/// Weeks count from the first of the month, whatever its weekday, so the second Tuesday is in week 2.
fn opens_on(window: &Window, date: Date) -> bool {
    let is_in = |week: &i32| match week {
        -1 => date.days_in_month() - date.day() < 7,
        week => i32::from(date.day() - 1) / 7 + 1 == *week,
    };
    (window.days.is_empty() || window.days.contains(&day(date)))
        && (window.weeks_of_month.is_empty() || window.weeks_of_month.iter().any(is_in))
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
        let (start, end) = (start.into(), end.into());
        Window { days: days.to_vec(), start, end, time_zone, ..Window::default() }
    }

    fn monthly(weeks: &[i32], days: &[Day], time_zone: &str) -> [Window; 1] {
        let (weeks_of_month, time_zone) = (weeks.to_vec(), time_zone.into());
        [Window { weeks_of_month, time_zone, ..window(days, "22:00", "04:00") }]
    }

    fn schedule(windows: &[Window], now: Timestamp) -> Schedule {
        Schedule::at(&Rollout { windows: windows.to_vec(), ..Rollout::default() }, now)
    }

    fn wait(windows: &[Window], now: Timestamp) -> Option<String> {
        schedule(windows, now).closed_window.map(|blocker| blocker.to_string())
    }

    /// When the window opens and closes in the 20 hours after `from`, found by following `next_change`.
    fn changes(window: Window, from: &str) -> Vec<String> {
        let (from, windows): (Timestamp, _) = (from.parse().unwrap(), [window]);
        let (mut now, mut open, mut changes) = (from, false, Vec::new());
        while now < from + 20.hours() {
            let schedule = schedule(&windows, now);
            if schedule.closed_window.is_none() != open {
                open = !open;
                changes.push(now.strftime("%H:%M").to_string());
            }
            now = schedule.next_change.unwrap();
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
    fn a_monthly_window_opens_on_the_nth_or_the_last_of_its_days() {
        use Day::{Mon, Sat, Tue};
        for (weeks, days, now, opens) in [
            // June 2027 starts on a Tuesday, and September on a Wednesday.
            (&[2][..], &[Tue][..], "2027-06-01T12:00Z", "Tue 2027-06-08"),
            (&[2], &[Tue], "2027-09-01T12:00Z", "Tue 2027-09-14"),
            (&[2], &[Tue], "2027-12-15T12:00Z", "Tue 2028-01-11"),
            (&[1, 3], &[Tue, Sat], "2027-06-06T12:00Z", "Tue 2027-06-15"),
            (&[-1], &[Tue], "2027-06-01T12:00Z", "Tue 2027-06-29"),
            (&[-1], &[Tue], "2027-02-01T12:00Z", "Tue 2027-02-23"),
            (&[-1], &[Tue], "2028-02-01T12:00Z", "Tue 2028-02-29"),
            (&[5], &[Mon], "2026-12-01T12:00Z", "Mon 2027-03-29"),
            (&[-1], &[], "2027-02-10T12:00Z", "Mon 2027-02-22"),
        ] {
            assert_eq!(
                wait(&monthly(weeks, days, "UTC"), now.parse().unwrap()).unwrap(),
                format!("the next window opens on {opens} at 22:00 UTC"),
            );
        }
    }

    #[test]
    fn a_monthly_window_goes_by_the_local_date_on_which_it_opens() {
        // It opens on 31 July, which is already 1 August in UTC, and closes in the next month.
        let [last] = monthly(&[-1], &[Day::Sat], "America/Los_Angeles");
        assert_eq!(changes(last, "2027-07-31T20:00Z"), ["05:00", "11:00"]);
        let first = monthly(&[1], &[Day::Sun], "America/Los_Angeles");
        assert!(wait(&first, "2027-08-01T01:00-07".parse().unwrap()).is_some());

        // The clocks change in the night after these two Saturdays.
        let [berlin] = monthly(&[-1], &[Day::Sat], "Europe/Berlin");
        assert_eq!(changes(berlin.clone(), "2027-03-27T12:00Z"), ["21:00", "02:00"]);
        assert_eq!(changes(berlin, "2027-10-30T12:00Z"), ["20:00", "03:00"]);
    }

    #[test]
    fn a_week_that_no_month_has_is_malformed() {
        for week in [0, 6, -2] {
            let invalid = schedule(&monthly(&[week], &[], "UTC"), Timestamp::UNIX_EPOCH).invalid;
            assert!(invalid.unwrap().to_string().contains("is not a week of the month"));
        }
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
        let problem = schedule(&windows, Timestamp::UNIX_EPOCH).invalid.unwrap().to_string();
        assert_eq!(
            problem,
            "the spec cannot be used: rollout.windows[1]: \"Mars\" is not a time zone such as Europe/Berlin"
        );
    }
}
