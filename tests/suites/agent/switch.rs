//! Going back to the idle slot as it is.

use osupgrade_testbed::{Fault, Image};

use super::*;

#[tokio::test]
async fn a_slot_from_the_factory_is_switched_to_with_no_download_and_no_write() {
    let bed = Bed::new().await;
    let machine = bed.machine(NODE).assemble().await;
    let old = Image::new("v0.9.0");
    std::fs::write(machine.slot_path(Slot::B), old.bytes()).unwrap();
    machine.edit_grubenv(|variables| drop(variables.insert("B_OK".into(), "1".into())));
    let modified = || std::fs::metadata(machine.slot_path(Slot::B)).unwrap().modified().unwrap();
    let (image, before) = (bed.images().publish(&old), modified());
    bed.images().fault(&image, Fault::Status(503));
    machine.power_on();
    assert_has(&machine.host_command(&["doctor"]).await.success(), "holds v0.9.0 to go back to");

    let switch = json!({"targetVersion": "v0.8.0", "switchSlot": true, "allowDowngrade": true});
    ask_for(&bed, &image, switch).await;
    assert_has(&ends(&bed, "rejected", "NoWayBack").await, "slot b holds v0.9.0, not v0.8.0");

    edit_spec(&bed, ready_to_reboot()).await;
    edit_spec(&bed, target(&image)).await;
    status_of(&bed, NODE, |status| !status.observed_verify_nonce.is_empty()).await;
    edit_spec(&bed, json!({"holdAt": null})).await;

    ends(&bed, "completed", "Upgraded").await;
    assert_eq!(
        (machine.version(), machine.tried_slots()),
        ("v0.9.0".into(), vec![Slot::A, Slot::B])
    );
    assert_eq!((bed.images().requests(&image).len(), modified()), (0, before));
}
