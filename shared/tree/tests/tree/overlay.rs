//! Real overlay mounts and a really full disk. As root:
//! `unshare -m cargo test -p skep-tree -- --ignored`

use skep_tree::{Policy, Scope, Tree, changes};

use crate::folder::{Folder, UPHEAVAL, ZOO};

/// A mount that ends with the test.
struct Mount(Folder);

impl Mount {
    fn new(arguments: &str) -> Self {
        Self(Folder::new(&format!("mount {arguments} \"$PWD\"")))
    }

    fn overlay(lower: &Folder, layers: &Folder) -> Self {
        let (lower, layers) = (lower.path().display(), layers.path().display());
        Self::new(&format!(
            "-t overlay -o lowerdir={lower},upperdir={layers}/upper,workdir={layers}/work,\
             redirect_dir=on,metacopy=off none"
        ))
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        self.0.sh("umount -l \"$PWD\"");
    }
}

#[test]
#[ignore = "needs root, to mount"]
fn the_upper_folder_finds_every_change_and_a_merge_goes_through_a_live_mount() {
    let base =
        Folder::new(&format!("{ZOO} for d in p q r; do mkdir -p $d/in; echo $d > $d/in/$d; done"));
    let layers = ["mkdir upper work"; 2].map(Folder::new);
    let [Mount(ours), Mount(theirs)] = &layers.each_ref().map(|l| Mount::overlay(&base, l));
    theirs.sh(&format!(
        "{UPHEAVAL} mv p swap; mv q p; mv swap q; rm -r r; mkdir -p r/in; touch binary"
    ));
    let upper = Tree::open(layers[1].path().join("upper")).unwrap();
    let scope = Scope { upper: Some(&upper), exclude: &[] };
    let guided = changes(&base.tree(), &theirs.tree(), scope).unwrap();
    assert_eq!(guided, theirs.changes_from(&base));
    assert!(ours.try_merge(&base, theirs, &guided, &Policy::default()).unwrap().applied);
    assert_eq!((ours.listing(), ours.hard_links()), (theirs.listing(), theirs.hard_links()));
}

#[test]
#[ignore = "needs root, to mount"]
fn a_full_disk_leaves_ours_as_it_was() {
    let base = Folder::new(ZOO);
    let theirs = base.fork(&format!("{UPHEAVAL} seq 999999 > z"));
    let Mount(ours) = &Mount::new("-t tmpfs -o size=1M none");
    ours.sh(ZOO);
    let result = ours.try_merge(&base, &theirs, &theirs.changes_from(&base), &Policy::default());
    assert!(result.unwrap_err().is_disk_full());
    assert_eq!(ours.listing(), base.listing());
}
