//! Bytes on the wire, from the base image to each of its successors.

use std::fs::{self, File};
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use osupgrade_testbed::tools;
use serde_json::Value;

use super::Lab;
use super::host::Host;
use super::site::Traffic;
use crate::bench::table::{Row, mib};

/// Each image, what it is, and the targets in percent with a patch and without.
const UPGRADES: [(&str, &str, f64, f64); 2] =
    [("security", "security patch", 4.0, 20.0), ("kubernetes", "Kubernetes patch", 18.0, 48.0)];
/// More than the headers of two requests, and the index's own header, which the preflight reads.
const OVERHEAD: u64 = 2048;

pub(crate) fn run() -> Result<Vec<Row>> {
    let lab = Lab::new()?;
    let base = lab.image("base");
    let mut rows = Vec::new();
    for (name, what, with_patch, without) in UPGRADES {
        let image = lab.image(name);
        let whole = lab.size_of(&lab.publish_whole(name)?)?;
        let share = |bytes: u64| bytes as f64 * 100.0 / whole as f64;
        let show = |Traffic { bytes, requests }| {
            format!("{:.1}% ({}, {requests} requests)", share(bytes), mib(bytes))
        };

        let started = Instant::now();
        let entry = lab.publish_packed(&image, Some(&base))?;
        let (seconds, packed) = (started.elapsed().as_secs(), share(lab.size_of(&entry)?));
        let index = share(lab.size_of(&entry["index"])?);
        let ours = format!("{packed:.0}%, index {index:.1}%; {seconds} s with the patch");
        rows.push(
            Row::new(format!("{what}: packed"), ours).beside(format!("`zstd -3` {}", mib(whole))),
        );

        let ours = stage(&lab, &entry, &image)?;
        rows.push(
            Row::new(format!("{what}: on the wire, with a patch"), show(ours))
                .beside(format!("`zstd -3 --patch-from` {:.1}%", share(zstd(&lab, &image)?)))
                .target(format!("at most {with_patch}%"), share(ours.bytes) <= with_patch),
        );

        let ours = stage(&lab, &lab.publish_packed(&image, None)?, &image)?;
        let (casync, rauc) = (casync(&lab, name)?.bytes, rauc(&lab, name)?.bytes);
        let met = share(ours.bytes) <= without && ours.bytes < casync;
        rows.push(
            Row::new(format!("{what}: on the wire, with none"), show(ours))
                .beside(format!("casync {:.1}%", share(casync)))
                .beside(format!("RAUC adaptive {:.1}%", share(rauc)))
                .target(format!("at most {without}%, and below casync"), met),
        );
    }
    rows.push(going_back(&lab)?);
    Ok(rows)
}

fn stage(lab: &Lab, entry: &Value, image: &Path) -> Result<Traffic> {
    let host = Host::new(&lab.image("base"))?;
    lab.site.traffic_of(|| host.write(entry).and_then(|_| lab.check(&host.idle(), image)))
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

fn zstd(lab: &Lab, image: &Path) -> Result<u64> {
    let script = r#"zstd -q -3 --patch-from="$1" --stdout "$2" | wc -c"#;
    Ok(lab.shell.run(script, &[&lab.image("base"), &image])?.trim().parse()?)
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
