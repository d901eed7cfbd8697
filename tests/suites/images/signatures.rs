//! Signatures by real cosign and openssl, put into the catalog by the plugin.

use std::process::Command;

use osupgrade_testbed::process::{Port, blocking};
use osupgrade_testbed::tools::{Debian, Tool};

use super::*;

const COSIGN: Tool = Tool::new(&[(
    "cosign-3.0.4-ha1ccbab_0.conda",
    "047e710de2ebe65c847d811f9f9d8cc39fec1ecca160ef2d38522bd5e825793b",
)]);
pub(crate) const SIGN_BLOB: &str =
    "sign-blob -y --key cosign.key --use-signing-config=false --tlog-upload=false";

/// Runs a command line in the bed's directory.
pub(crate) async fn run(bed: &Bed, line: &str) -> Output {
    let (program, args) = line.split_once(' ').unwrap();
    let mut command = match program {
        "cosign" => blocking(|| COSIGN.command("cosign")).await.unwrap(),
        "openssl" => {
            let openssl = blocking(|| Debian::unpack_with_dependencies(&["openssl"])).await;
            openssl.unwrap().command("usr/bin/openssl")
        }
        _ => Command::new(bed.binary("kubectl-osupgrade").await),
    };
    // cosign would look for Sigstore's trust root; a closed port keeps it on this machine.
    let closed = Port::reserve();
    command.env("HTTPS_PROXY", format!("http://{}", closed.address()));
    command
        .env("HOME", bed.directory())
        .env("COSIGN_PASSWORD", "")
        .env("OPENSSL_CONF", "/dev/null");
    command.current_dir(bed.directory()).args(args.split(' '));
    Output::of(command, "").await
}

pub(crate) fn read(bed: &Bed, name: &str) -> String {
    std::fs::read_to_string(bed.directory().join(name)).unwrap()
}

pub(crate) async fn make_openssl_key(bed: &Bed, name: &str) {
    run(bed, &format!("openssl ecparam -name prime256v1 -genkey -noout -out {name}.key"))
        .await
        .success();
    run(bed, &format!("openssl ec -in {name}.key -pubout -out {name}.pub")).await.success();
}

#[tokio::test]
async fn images_signed_by_cosign_or_openssl_install_under_either_key() {
    let bed = Bed::new().await;
    run(&bed, "cosign generate-key-pair").await.success();
    make_openssl_key(&bed, "openssl").await;
    let keys = json!({"trustedKeys": [read(&bed, "cosign.pub"), read(&bed, "openssl.pub")]});
    let node = bed.machine("node").config(keys).start().await;
    bed.controller().start().await;

    for (version, sign) in [
        ("v2", format!("cosign {SIGN_BLOB} --bundle os.sig")),
        ("v3", format!("cosign {SIGN_BLOB} --new-bundle-format=false --bundle os.sig")),
        ("v4", format!("cosign {SIGN_BLOB} --new-bundle-format=false --output-signature os.sig")),
        ("v5", "openssl dgst -sha256 -sign openssl.key -out os.sig".to_owned()),
    ] {
        let image = bed.publish(version);
        std::fs::write(bed.directory().join("os.img"), &image.bytes).unwrap();
        let add = format!(
            "osupgrade catalog add catalog.yaml os.img --url {} --signature os.sig",
            image.url
        );
        if version == "v3" {
            assert!(run(&bed, &add).await.failure().contains("os.sig: it signs another file"));
        }
        run(&bed, &format!("{sign} os.img")).await.success();
        run(&bed, &add).await.success();

        bed.upgrade("fleet", &image, json!({"catalog": {"inline": read(&bed, "catalog.yaml")}}))
            .await;
        bed.wait_for_phase("fleet", "Completed").await;
        assert_eq!(node.version(), version);
    }

    let check = "osupgrade catalog check catalog.yaml --key cosign.pub";
    run(&bed, &format!("{check} --key openssl.pub")).await.success();
    let problems = run(&bed, check).await.failure();
    assert!(problems.contains("v5 for any") && problems.contains("has 1 problem"), "{problems}");
}

#[tokio::test]
async fn an_unsigned_or_wrongly_signed_image_is_rejected_before_any_download() {
    let bed = Bed::new().await;
    make_openssl_key(&bed, "ours").await;
    make_openssl_key(&bed, "theirs").await;
    let keys = json!({"trustedKeys": [read(&bed, "ours.pub")]});
    let node = bed.machine("node").config(keys).start().await;
    bed.controller().start().await;

    let unsigned = bed.publish("v2");
    bed.upgrade("fleet", &unsigned, json!({})).await;
    let upgrade = wait_for_objection(&bed, "ReleaseAccepted", "not signed").await;
    assert_eq!(condition(&upgrade, "ReleaseAccepted").unwrap().reason, "SignatureInvalid");

    let image = bed.publish("v3");
    std::fs::write(bed.directory().join("os.img"), &image.bytes).unwrap();
    let signed_by = async |key: &str| {
        run(&bed, &format!("openssl dgst -sha256 -sign {key}.key -out os.sig os.img"))
            .await
            .success();
        let signature = run(&bed, "openssl base64 -in os.sig").await.success();
        inline([entry(&image, json!({"signature": signature}))])
    };
    bed.upgrade("fleet", &image, signed_by("theirs").await).await;
    let rejected = wait_for_objection(&bed, "ReleaseAccepted", "not made by a trusted key").await;
    assert_eq!(status(&rejected)["nodes"]["failed"], 1);
    assert!([&unsigned, &image].iter().all(|image| bed.images().requests(image).is_empty()));

    let mut corrected = signed_by("ours").await;
    corrected["retryNonce"] = json!("signed");
    bed.patch_upgrade("fleet", corrected).await;
    bed.wait_for_phase("fleet", "Completed").await;
    assert_eq!(node.version(), "v3");
}
