//! The published files on a stick, whole or not.

use super::*;

/// A site whose node has a patch to apply, and a copy of every published file on a mirror.
async fn site_with_stick() -> Site {
    let old = file(1, 100);
    with_stick(Site::new(&rebuilt(&old), &[&old]).await)
}

fn with_stick(mut site: Site) -> Site {
    fs::create_dir(site.path("stick")).unwrap();
    for published in fs::read_dir(site.path("www")).unwrap().map(Result::unwrap) {
        fs::copy(published.path(), site.path("stick").join(published.file_name())).unwrap();
    }
    let mirror = format!("file://{}", site.path("stick").display());
    site.settings.mirrors = vec![mirror.try_into().unwrap()];
    site
}

fn on_stick(site: &Site, end: &str) -> PathBuf {
    let mut files = fs::read_dir(site.path("stick")).unwrap().map(|file| file.unwrap().path());
    files.find(|path| path.to_str().unwrap().ends_with(end)).unwrap()
}

#[tokio::test]
async fn the_origin_is_asked_for_nothing() {
    let site = site_with_stick().await;
    site.assert_stages().await;
    assert_eq!(site.server.answers("").len(), 0);
    assert!(site.progress.borrow().downloaded < site.image.len() as u64 / 2);
}

#[tokio::test]
async fn the_origin_is_not_asked_for_a_patch_of_format_1_that_the_mirror_lacks() {
    let old = Vec::from_iter((0..20_000).flat_map(|n| format!("line {n}\n").into_bytes()));
    let mut site = Site::new(&rebuilt(&old), &[&old]).await;
    site.serve_stored("format-1");
    let site = with_stick(site);
    fs::remove_file(on_stick(&site, ".patch")).unwrap();
    site.assert_stages().await;
    assert_eq!(site.server.answers("").len(), 0);
}

#[tokio::test]
async fn only_the_file_that_is_wrong_on_the_mirror_comes_from_the_origin() {
    type Damage = fn(&mut Vec<u8>);
    let damages: [Damage; 3] = [
        |bytes| bytes.iter_mut().step_by(20).for_each(|byte| *byte ^= 1),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.iter_mut().rev().take(100).for_each(|byte| *byte ^= 1),
    ];
    for (wrong, right) in [(".index", ".img.zst"), (".img.zst", ".index")] {
        for damage in damages {
            let site = site_with_stick().await;
            site.set_running(&[]);
            let mut bytes = fs::read(on_stick(&site, wrong)).unwrap();
            damage(&mut bytes);
            fs::write(on_stick(&site, wrong), bytes).unwrap();

            site.probe().await.unwrap();
            site.assert_stages().await;
            assert!(site.progress.borrow().discarded > 0, "the count of bytes must not go back");
            assert!(site.server.sent(wrong) > 0 && site.server.sent(right) == 0, "{wrong}");
        }
    }
}
