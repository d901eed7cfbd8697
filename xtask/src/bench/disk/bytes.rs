//! Bytes on the wire, from an image to its successor.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use osupgrade_testbed::tools;
use serde_json::Value;

use super::Lab;
use super::host::Host;
use super::site::Traffic;
use crate::bench::table::{Row, mib};

struct Upgrade {
    what: &'static str,
    old: &'static str,
    new: &'static str,
    /// The targets, in percent. One without a patch also brings in casync and RAUC, from the base.
    with_patch: Option<f64>,
    without: Option<f64>,
}

const fn upgrade(what: &'static str, old: &'static str, new: &'static str) -> Upgrade {
    Upgrade { what, old, new, with_patch: None, without: None }
}

const UPGRADES: [Upgrade; 5] = [
    Upgrade {
        with_patch: Some(1.5),
        without: Some(20.0),
        ..upgrade("security patch", "base", "security")
    },
    Upgrade { with_patch: Some(3.8), ..upgrade("kernel patch", "old-kernel", "kernel") },
    Upgrade {
        with_patch: Some(13.0),
        without: Some(48.0),
        ..upgrade("Kubernetes patch", "base", "kubernetes")
    },
    upgrade("security patch in EROFS", "base-erofs", "security-erofs"),
    upgrade("security patch in SquashFS", "base-squashfs", "security-squashfs"),
];
const MAX_PACKING: Duration = Duration::from_secs(5 * 60);
/// More than the headers of two requests, and the index's own header, which the preflight reads.
const OVERHEAD: u64 = 2048;
const BLOCK: usize = 4096;

pub(crate) fn run() -> Result<Vec<Row>> {
    let (lab, mut rows) = (Lab::new()?, Vec::new());
    for upgrade in UPGRADES {
        rows.extend(measure(&lab, &upgrade)?);
    }
    rows.push(going_back(&lab)?);
    Ok(rows)
}

fn measure(lab: &Lab, upgrade: &Upgrade) -> Result<[Row; 3]> {
    let Upgrade { what, new: name, .. } = *upgrade;
    let (old, new) = (&lab.image(upgrade.old), &lab.image(name));
    let whole = lab.size_of(&lab.publish_whole(name)?)?;
    let share = |bytes: u64| bytes as f64 * 100.0 / whole as f64;
    let show = |Traffic { bytes, requests }| {
        format!("{:.1}% ({}, {requests} requests)", share(bytes), mib(bytes))
    };

    let started = Instant::now();
    let (patched, took) = (lab.publish_packed(new, Some(old))?, started.elapsed());
    let plain = lab.publish_packed(new, None)?;
    let (file, index) = (share(lab.size_of(&plain)?), share(lab.size_of(&patched["index"])?));
    let ours = format!("{file:.0}%, index {index:.2}%; {} s with the patch", took.as_secs());
    let packed = Row::new(format!("{what}: packed"), ours)
        .beside(format!("`zstd -3` {}", mib(whole)))
        .target("under 5 minutes", took < MAX_PACKING);

    let ours = stage(lab, &patched, old, new)?;
    let mut with_patch = Row::new(format!("{what}: on the wire, with a patch"), show(ours))
        .beside(format!("`zstd -3 --patch-from` {:.1}%", share(zstd(lab, old, new)?)));
    if let Some(most) = upgrade.with_patch {
        with_patch = with_patch
            .beside(format!("bsdiff of the changed blocks {:.1}%", share(bsdiff(lab, old, new)?)))
            .target(format!("at most {most}%"), share(ours.bytes) <= most);
    }

    let ours = stage(lab, &plain, old, new)?;
    let mut without = Row::new(format!("{what}: on the wire, with none"), show(ours));
    if let Some(most) = upgrade.without {
        let (casync, rauc) = (casync(lab, name)?.bytes, rauc(lab, name)?.bytes);
        let met = share(ours.bytes) <= most && ours.bytes < casync;
        without = without
            .beside(format!("casync {:.1}%", share(casync)))
            .beside(format!("RAUC adaptive {:.1}%", share(rauc)))
            .target(format!("at most {most}%, and below casync"), met);
    }
    Ok([packed, with_patch, without])
}

fn stage(lab: &Lab, entry: &Value, old: &Path, new: &Path) -> Result<Traffic> {
    let host = Host::new(old)?;
    lab.site.traffic_of(|| host.write(entry).and_then(|_| lab.check(&host.idle(), new)))
}

fn going_back(lab: &Lab) -> Result<Row> {
    let (base, host) = (lab.image("base"), Host::new(&lab.image("kubernetes"))?);
    host.write(&lab.publish_whole("base")?)?;
    let entry = lab.publish_packed(&base, None)?;
    let Traffic { bytes, .. } = lab.site.traffic_of(|| host.write(&entry))?;
    lab.check(&host.idle(), &base)?;
    let index = lab.size_of(&entry["index"])?;
    Ok(Row::new("back to the version in the idle slot: on the wire", format!("{bytes} bytes"))
        .beside(format!("the index has {index}"))
        .target("the index alone", bytes <= index + OVERHEAD))
}

fn zstd(lab: &Lab, old: &Path, new: &Path) -> Result<u64> {
    let script = r#"zstd -q -3 --patch-from="$1" --stdout "$2" | wc -c"#;
    Ok(lab.shell.run(script, &[&old, &new])?.trim().parse()?)
}

/// bsdiff would take 9 GiB and far too long for whole images. So it gets the blocks of each that
/// the other lacks, and pays nothing to say where any block goes.
fn bsdiff(lab: &Lab, old: &Path, new: &Path) -> Result<u64> {
    let (old, new) = (fs::read(old)?, fs::read(new)?);
    for (name, image, other) in [("old.blocks", &old, &new), ("new.blocks", &new, &old)] {
        let shared: HashSet<_> = other.chunks(BLOCK).collect();
        let own: Vec<_> = image.chunks(BLOCK).filter(|block| !shared.contains(block)).collect();
        fs::write(lab.path(name), own.concat())?;
    }
    let script = "bsdiff old.blocks new.blocks blocks.bsdiff; wc -c <blocks.bsdiff";
    Ok(lab.shell.run(script, &[])?.trim().parse()?)
}

fn casync(lab: &Lab, name: &str) -> Result<Traffic> {
    let (index, image, out) = (format!("{name}.caibx"), lab.image(name), lab.path("extracted"));
    lab.shell.run(r#"casync make "$1" "$2""#, &[&lab.site.path(&index), &image])?;
    let extract = r#"casync extract --seed="$1" "$2" "$3""#;
    let (base, url) = (lab.image("base"), lab.site.url(&index));
    let traffic = lab.site.traffic_of(|| lab.shell.run(extract, &[&base, &url, &out]))?;
    lab.check(&out, &image)?;
    fs::remove_file(out)?;
    Ok(traffic)
}

fn rauc(lab: &Lab, name: &str) -> Result<Traffic> {
    let guest = tools::cached("bench-rauc-trixie", |root| {
        // Bookworm's RAUC is built without streaming.
        let script = r#"mmdebstrap --quiet --variant=essential trixie "$1" \
            --include=rauc,rauc-service,dbus-daemon,iproute2,kmod,mawk,mount,linux-image-cloud-amd64"#;
        lab.shell.run(script, &[&root]).map(drop)
    })?;
    let (bundle, image, idle) = (format!("{name}.raucb"), lab.image(name), lab.path("idle"));
    let make = include_str!("scripts/rauc-bundle.sh");
    lab.shell.run(make, &[&image, &lab.site.path(&bundle), &"verity"])?;
    fs::write(lab.path("rauc-install.sh"), include_str!("scripts/rauc-install.sh"))?;
    File::create(&idle)?.set_len(image.metadata()?.len())?;
    let (base, address) = (lab.image("base"), lab.site.address().to_string());
    let boot = include_str!("scripts/rauc-vm.sh");
    let traffic =
        lab.site.traffic_of(|| lab.shell.run(boot, &[&guest, &base, &idle, &address, &bundle]))?;
    lab.check(&idle, &image)?;
    Ok(traffic)
}
