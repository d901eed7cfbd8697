//! Files as the real tools write them, given to `osupgrade-agent write`.

use std::fs;

use osupgrade_testbed::process::blocking;
use osupgrade_testbed::tools::Debian;

use super::*;

pub(crate) async fn debian() -> Debian {
    const PACKAGES: &[&str] =
        &["rauc", "squashfs-tools", "mender-artifact", "pigz", "pbzip2", "zstd", "xz-utils"];
    blocking(|| Debian::unpack_with_dependencies(PACKAGES)).await.unwrap()
}

/// Runs a program of Debian's in the bed's directory.
pub(crate) async fn run(bed: &Bed, line: &str) {
    let debian = debian().await;
    let (program, args) = line.split_once(' ').unwrap();
    let mut command = debian.command(&format!("usr/bin/{program}"));
    command.env("PATH", debian.path("usr/bin")).current_dir(bed.directory()).args(args.split(' '));
    Output::of(command, "").await.success();
}

pub(crate) async fn write(bed: &Bed, node: &Machine, name: &str) -> Output {
    let file =
        bed.images().publish_bytes("v2", name, fs::read(bed.directory().join(name)).unwrap());
    node.host_command(&["write", "--url", &file.url, "--checksum", &file.checksum]).await
}

#[tokio::test]
async fn the_output_of_parallel_compressors_is_written_whole() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    for (compress, name) in [
        ("pigz -k os", "os.gz"),
        ("pbzip2 -k -b1 os", "os.bz2"),
        ("pzstd -1 -p2 os", "os.zst"),
        ("xz -k -0 -T2 --block-size=256KiB os", "os.xz"),
    ] {
        let image = Image::new(name).bytes();
        fs::write(bed.directory().join("os"), &image).unwrap();
        run(&bed, compress).await;
        write(&bed, &node, name).await.success();
        assert!(node.slot_bytes(Slot::B).starts_with(&image), "{name}");
    }
}
