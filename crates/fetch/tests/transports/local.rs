use std::os::unix::fs::symlink;

use super::*;

#[tokio::test]
async fn a_file_is_read_under_an_allowed_directory_of_the_host_and_nowhere_else() {
    let root = tempfile::tempdir().unwrap();
    let at = |path| root.path().join(path);
    std::fs::create_dir_all(at("media/usb/old")).unwrap();
    std::fs::write(at("media/usb/os 1.img"), "image").unwrap();
    std::fs::write(at("media/private"), "private").unwrap();
    symlink("/media/usb", at("images")).unwrap();
    symlink("os 1.img", at("media/usb/latest")).unwrap();
    symlink("../private", at("media/usb/out")).unwrap();
    let settings = Settings { local_directories: vec!["/images".into()], ..Settings::default() };
    let client = Client::new(&settings).unwrap().with_host_root(root.path());

    for url in ["file:///images/os%201.img", "file:///images/latest"] {
        assert_eq!(download(&client, url).await.unwrap(), "image");
    }
    for (url, words) in [
        ("file:///media/private", "not under download.localDirectories"),
        ("file:///images/../media/private", "not under download.localDirectories"),
        ("file:///images-old/os.img", "not under download.localDirectories"),
        ("file:///images/..%2Fprivate", "leads out of /images"),
        ("file:///images/out", "leads out of /images"),
        ("file:///images/old", "not a regular file"),
        ("file:///images/missing", "No such file"),
        ("file://images/latest", "an absolute path"),
    ] {
        assert_refused(&client, url, words).await;
    }
}
