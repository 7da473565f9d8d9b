//! What a program's file tells of whether a preload can reach it.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::LittleEndian;
use object::elf::{FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};
use rustix::process::{getgid, getuid};

pub struct Program {
    pub path: PathBuf,
    /// The start of the file, where it can be read.
    head: Vec<u8>,
}

impl Program {
    /// Finds a program as the shell would.
    pub fn find(name: &OsStr) -> Option<Program> {
        let folders = env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
        let places: Vec<PathBuf> = match name.as_encoded_bytes().contains(&b'/') {
            true => vec![name.into()],
            false => env::split_paths(&folders).map(|folder| folder.join(name)).collect(),
        };
        let is_runnable = |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0);
        let (path, mut head) = (places.into_iter().find(is_runnable)?, Vec::new());
        _ = File::open(&path).and_then(|file| file.take(4096).read_to_end(&mut head));
        Some(Program { path, head })
    }

    /// Why the loader will not put a preload into it, as the rest of a sentence that begins with its name.
    pub fn obstacle(&self) -> Option<&'static str> {
        let about = self.path.metadata().ok()?;
        let has_capabilities = || rustix::fs::getxattr(&self.path, "security.capability", &mut [0u8; 64]).is_ok();
        if self.head.starts_with(b"#!") {
            None
        } else if about.mode() & libc::S_ISUID != 0 && about.uid() != getuid().as_raw() {
            Some("is setuid, so the loader drops LD_PRELOAD for it and for what it starts")
        } else if about.mode() & libc::S_ISGID != 0 && about.gid() != getgid().as_raw() {
            Some("is setgid, so the loader drops LD_PRELOAD for it and for what it starts")
        } else if !getuid().is_root() && has_capabilities() {
            Some("has file capabilities, so the loader drops LD_PRELOAD for it and for what it starts")
        } else {
            self.is_static().then_some("is statically linked, so nothing can be preloaded into it")
        }
    }

    /// The loader names no interpreter either, and may be run as a command.
    pub fn is_static(&self) -> bool {
        let head = &self.head[..];
        let segments = FileHeader64::<LittleEndian>::parse(head).and_then(|it| it.program_headers(LittleEndian, head));
        let real = self.path.canonicalize().unwrap_or_default();
        let is_loader = ["ld-", "ld.so"].iter().any(|start| name_of(real.as_os_str()).starts_with(start));
        !is_loader && segments.is_ok_and(|all| all.iter().all(|segment| segment.p_type(LittleEndian) != PT_INTERP))
    }

    /// The words after `#!`.
    pub fn interpreter(&self) -> Option<Vec<String>> {
        let line = self.head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
        Some(String::from_utf8_lossy(line).split_whitespace().map(String::from).collect())
    }
}

pub fn name_of(word: &OsStr) -> &str {
    Path::new(word).file_name().and_then(OsStr::to_str).unwrap_or_default()
}
