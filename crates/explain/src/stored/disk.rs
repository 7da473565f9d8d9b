//! How whyoom makes and removes its files and folders.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

/// The sticky bit tells whichever process leaves last that the folder is not the user's. One like `/tmp` is open to all.
pub const MADE_BY_WHYOOM: u32 = 0o1775;

pub fn is_made_by_whyoom(mode: u32) -> bool {
    mode & 0o1002 == 0o1000
}

/// This one and those above it, as far as they are empty and whyoom made them.
pub fn remove_made_folders(folder: &Path) {
    let is_ours = |folder: &&Path| folder.metadata().is_ok_and(|about| is_made_by_whyoom(about.mode()));
    _ = folder.ancestors().take_while(is_ours).try_for_each(fs::remove_dir);
}

/// Private to the user, and complete or absent whenever the job is killed.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(".part");
    _ = fs::remove_file(&draft);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    write(&mut file).and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))
}
