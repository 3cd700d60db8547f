//! Changes the store. Files come before the manifest that names them, and go after it, so a kill
//! at any point leaves every model whole.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use quipu::tools::part_paths;

use super::{Blob, Manifest, Name, Store};
use crate::files::{self, checksum};

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// Its owner may overwrite it, so it is copied.
    User,
    /// It never changes, so the store may share its bytes.
    Cache,
}

/// The one process that may change the store. Dropping it removes the files that no model has.
pub struct Editor<'a> {
    store: &'a Store,
    _lock: File,
}

impl Store {
    pub(super) fn edit(&self) -> Result<Editor<'_>> {
        Ok(Editor {
            store: self,
            _lock: files::lock(&self.root.join("lock"), "changing the model store")?,
        })
    }

    pub(super) fn is_intact(&self, blob: &Blob) -> bool {
        checksum(&self.paths(blob)).is_ok_and(|found| found == blob.sha256)
    }

    /// Where the files of a pull grow.
    pub(super) fn downloads(&self, name: &Name) -> PathBuf {
        self.root.join("downloads").join(name.file_stem())
    }
}

impl Editor<'_> {
    /// Takes in a GGUF file, with any other parts.
    pub fn add(&self, first: &Path, origin: Origin) -> Result<Blob> {
        let mut sources = Vec::from_iter(part_paths(first));
        // A split model's first part is named again at the end.
        sources.truncate((sources.len() - 1).max(1));
        let mut blob = Blob {
            sha256: checksum(&sources)?,
            parts: sources.len(),
            size: 0,
        };
        for source in &sources {
            blob.size += source.metadata()?.len();
        }
        if self.store.is_intact(&blob) {
            return Ok(blob);
        }
        let folder = self.store.folder(&blob);
        let incoming = folder.with_extension("partial");
        let move_in = || -> Result<()> {
            let _ = fs::remove_dir_all(&incoming);
            fs::create_dir_all(&incoming)?;
            for (source, target) in sources.iter().zip(blob.paths_in(&incoming)) {
                let source = source.canonicalize()?;
                if origin == Origin::User || fs::hard_link(&source, &target).is_err() {
                    let mut copy = File::create_new(&target)?;
                    std::io::copy(&mut File::open(&source)?, &mut copy)?;
                    copy.sync_all()?;
                }
            }
            let _ = fs::remove_dir_all(&folder);
            Ok(fs::rename(&incoming, &folder)?)
        };
        move_in().with_context(|| format!("cannot write {}", folder.display()))?;
        Ok(blob)
    }

    pub fn save(&self, name: &Name, manifest: &Manifest) -> Result<()> {
        let text = serde_json::to_vec_pretty(manifest)?;
        files::write(&self.store.manifest_path(name), &text)
    }

    /// Also removes what an unfinished pull of that name has downloaded.
    pub fn remove(&self, name: &Name) -> Result<()> {
        let was_begun = fs::remove_dir_all(self.store.downloads(name)).is_ok();
        let path = self.store.manifest_path(name);
        if !path.exists() {
            ensure!(was_begun, "no model is named {name}: see quipu list");
            return Ok(());
        }
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
    }

    /// While any manifest cannot be read, it is not known which files are unused.
    fn sweep(&self) -> Result<()> {
        let mut used = HashSet::new();
        // One that was renamed by hand is not listed, but its files are still wanted.
        let is_manifest = |path: &PathBuf| path.extension().is_some_and(|end| end == "json");
        for path in self
            .store
            .entries("manifests")?
            .into_iter()
            .filter(is_manifest)
        {
            let manifest =
                Manifest::parse(&fs::read(&path)?).context(path.display().to_string())?;
            used.extend(manifest.blobs().map(|blob| self.store.folder(blob)));
        }
        let is_ours = |path: &PathBuf| {
            let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
            stem.len() == 64 && stem.iter().all(u8::is_ascii_hexdigit)
        };
        for folder in self.store.entries("blobs")?.into_iter().filter(is_ours) {
            if !used.contains(&folder) {
                fs::remove_dir_all(&folder).context(folder.display().to_string())?;
            }
        }
        Ok(())
    }
}

impl Drop for Editor<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.sweep() {
            log::warn!("unused files stay in the store: {error:#}");
        }
    }
}
