//! Files as the real tools write them, given to `osupgrade-agent write`.

use std::fs;

use osupgrade_testbed::process::blocking;
use osupgrade_testbed::tools::Debian;

use super::*;

/// Runs a program of Debian's in the bed's directory.
async fn run(bed: &Bed, line: &str) {
    const PACKAGES: &[&str] =
        &["rauc", "squashfs-tools", "mender-artifact", "pigz", "pbzip2", "zstd", "xz-utils"];
    let debian = blocking(|| Debian::unpack_with_dependencies(PACKAGES)).await.unwrap();
    let (program, args) = line.split_once(' ').unwrap();
    let mut command = debian.command(&format!("usr/bin/{program}"));
    command.env("PATH", debian.path("usr/bin")).current_dir(bed.directory()).args(args.split(' '));
    Output::of(command, "").await.success();
}

async fn write(bed: &Bed, node: &Machine, name: &str) -> Output {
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

#[tokio::test]
async fn a_rauc_bundle_and_a_mender_artifact_are_named() {
    let bed = Bed::new().await;
    let [node] = bed.machines().await;
    let put = |name, content: &[u8]| fs::write(bed.directory().join(name), content).unwrap();
    let signer = rcgen::generate_simple_self_signed(["release".to_owned()]).unwrap();
    fs::create_dir(bed.directory().join("in")).unwrap();
    put("in/os.img", &Image::new("v2").bytes());
    put("cert", signer.cert.pem().as_bytes());
    put("key", signer.signing_key.serialize_pem().as_bytes());

    for format in ["plain", "verity"] {
        let manifest = format!(
            "[update]\ncompatible=test\n[bundle]\nformat={format}\n[image.rootfs]\nfilename=os.img\n"
        );
        put("in/manifest.raucm", manifest.as_bytes());
        run(&bed, &format!("rauc bundle --cert cert --key key in {format}")).await;
        assert!(write(&bed, &node, format).await.failure().contains("a RAUC bundle"));
    }
    run(&bed, "mender-artifact write module-image -T os -t test -n v2 -f in/os.img -o mender")
        .await;
    assert!(write(&bed, &node, "mender").await.failure().contains("a Mender artifact"));
}
