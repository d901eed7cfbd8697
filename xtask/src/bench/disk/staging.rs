//! How long an image takes to get into a slot, whole and by a patch, and what that does to the page cache.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Lab;
use super::host::Host;
use crate::bench::table::{Row, mib};

const ROUNDS: usize = 3;
/// As much as the agent itself may take.
const MAX_CACHE_GROWTH: u64 = 64 << 20;

/// These find the image's URL in `$1`, its decoded file in `$2` and the slot in `$3`.
const PIPELINE: &str = r#"
    curl -sSf "$1" | tee >(sha256sum >/dev/null) | zstd -d | dd of="$3" bs=4M conv=fsync status=none
    dd if="$3" bs=4M iflag=direct status=none | openssl dgst -sha256"#;
const BMAPTOOL: &str =
    r#"python3 "$(command -v bmaptool)" --quiet copy --bmap image.bmap "$1" "$3""#;
const DD: &str = r#"dd if="$2" of="$3" bs=4M oflag=direct conv=fsync status=none"#;
const RAUC: &str = r#"unshare --mount dbus-run-session --config-file="$TOOLS/usr/share/dbus-1/session.conf" \
    sh -e rauc-install.sh plain.raucb "$1" "$2""#;

type Contender<'a> = &'a dyn Fn(&Host) -> Result<Run>;

#[derive(Clone, Copy)]
struct Run {
    seconds: f64,
    cache_growth: u64,
}

pub(crate) fn run() -> Result<Vec<Row>> {
    let lab = Lab::new()?;
    let (image, entry) = (lab.image("security"), lab.publish_whole("security")?);
    let packed = lab.publish_packed(&image, Some(&lab.image("base")))?;
    let url = entry["url"].as_str().context("the entry has no URL")?;
    lab.shell.run(r#"python3 "$(command -v bmaptool)" create -o image.bmap "$1""#, &[&image])?;
    lab.shell.run(include_str!("scripts/rauc-bundle.sh"), &[&image, &"plain.raucb", &"plain"])?;
    fs::write(lab.path("rauc-install.sh"), include_str!("scripts/rauc-install.sh"))?;

    let script = |script| {
        let (lab, image) = (&lab, &image);
        move |host: &Host| watch(|| lab.shell.run(script, &[&url, image, &host.idle()]))
    };
    let rauc = |host: &Host| {
        let run = watch(|| lab.shell.run(RAUC, &[&host.running(), &host.idle()]))?;
        Ok(Run { seconds: fs::read_to_string(lab.path("seconds"))?.trim().parse()?, ..run })
    };
    let contenders: [Contender; 6] = [
        &|host| watch(|| host.write(&entry)),
        &|host| watch(|| host.write(&packed)),
        &script(PIPELINE),
        &rauc,
        &script(BMAPTOOL),
        &script(DD),
    ];
    let mut runs = contenders.map(|_| Vec::new());
    // In turns, so that a slow spell of the machine falls on all.
    for _ in 0..ROUNDS {
        for (contender, runs) in contenders.iter().zip(&mut runs) {
            let host = Host::new(&lab.image("base"))?;
            lab.shell.run("sync", &[])?;
            runs.push(contender(&host)?);
            lab.check(&host.idle(), &image)?;
        }
    }
    let [ours, patched, pipeline, rauc, bmaptool, dd] = runs.map(median);

    let time = |run: Run| format!("{:.1} s ({:.2})", run.seconds, run.seconds / pipeline.seconds);
    let met = ours.seconds <= 0.35 * pipeline.seconds && ours.seconds <= rauc.seconds;
    let growth = ours.cache_growth.max(patched.cache_growth);
    Ok(vec![
        Row::new("staging 1 GiB (as a share of the pipeline's time)", time(ours))
            .beside(format!("pipeline {}", time(pipeline)))
            .beside(format!("`rauc install` {}", time(rauc)))
            .beside(format!("`bmaptool copy` {}", time(bmaptool)))
            .beside(format!("direct `dd` {}", time(dd)))
            .target("at most 0.35, and no slower than RAUC", met),
        Row::new("the same by the security patch", time(patched))
            .target("no slower than the whole image", patched.seconds <= ours.seconds),
        Row::new("growth of the page cache while staging", mib(growth))
            .beside(format!("pipeline {}", mib(pipeline.cache_growth)))
            .beside(format!("`rauc install` {}", mib(rauc.cache_growth)))
            .target(format!("at most {}", mib(MAX_CACHE_GROWTH)), growth <= MAX_CACHE_GROWTH),
    ])
}

fn watch<T>(work: impl FnOnce() -> Result<T>) -> Result<Run> {
    let (before, done) = (page_cache()?, AtomicBool::new(false));
    std::thread::scope(|scope| {
        let peak = scope.spawn(|| {
            let mut peak = before;
            while !done.load(Ordering::Relaxed) {
                peak = peak.max(page_cache()?);
                std::thread::sleep(Duration::from_millis(50));
            }
            anyhow::Ok(peak)
        });
        let started = Instant::now();
        let outcome = work();
        let seconds = started.elapsed().as_secs_f64();
        done.store(true, Ordering::Relaxed);
        let peak = peak.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        outcome.map(|_| Run { seconds, cache_growth: peak - before })
    })
}

/// Of files and of block devices, on the whole machine.
fn page_cache() -> Result<u64> {
    let text = fs::read_to_string("/proc/meminfo")?;
    let sizes =
        text.lines().filter_map(|l| l.strip_prefix("Cached:").or(l.strip_prefix("Buffers:")));
    sizes.map(|size| Ok(size.trim_end_matches("kB").trim().parse::<u64>()? << 10)).sum()
}

fn median(mut runs: Vec<Run>) -> Run {
    runs.sort_by_key(|run| run.cache_growth);
    let cache_growth = runs[runs.len() / 2].cache_growth;
    runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    Run { cache_growth, ..runs[runs.len() / 2] }
}
