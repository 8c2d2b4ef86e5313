//! A recipe's file: its bytes, digest, manifest and signature.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, iter};

use anyhow::{Context, Result, anyhow, bail, ensure};
use minisign_verify::Signature;
use probebox_diagnostic::{failed, refused};
use serde::Deserialize;
use sha2::{Digest as _, Sha256};
use wasm_encoder::{CustomSection, Section as _};
use wasmparser::{BinaryReader, Parser};

use crate::Manifest;

const MANIFEST_SECTION: &str = "probebox-manifest";
const HEADER_SIZE: usize = 8;
const CUSTOM_SECTION: u8 = 0;
const CORE_MODULE_SECTION: u8 = 1;

/// A recipe, read once: the bytes that are hashed and verified are the bytes that run.
#[derive(Clone)]
pub struct Recipe {
    /// The whole component.
    pub bytes: Arc<[u8]>,
    /// What a `[[grant]]` and the cache know it by.
    pub digest: Digest,
    /// From its custom section.
    pub manifest: Manifest,
    /// It came with probebox.
    pub bundled: bool,
    pub(crate) signature: Option<Signature>,
}

impl Recipe {
    /// Reads a recipe, and the signature in `PATH.minisig` if there is one.
    pub fn load(path: &Path, max_size: u64) -> Result<Self> {
        let shown = path.display();
        let bytes = read_up_to(path, max_size).with_context(|| format!("cannot read {shown}"))?;
        if bytes.len() as u64 > max_size {
            let what = format!("{shown} is larger than the recipe file budget of {max_size} bytes");
            bail!(refused(what).help("a policy's max-recipe-size sets it"));
        }
        let mut recipe = Self::from_bytes(bytes).with_context(|| shown.to_string())?;
        let path = path.with_added_extension("minisig");
        recipe.signature = read_signature(&path)
            .with_context(|| format!("cannot read the signature {}", path.display()))?;
        Ok(recipe)
    }

    /// A recipe that is trusted no more than an unsigned file.
    pub fn from_bytes(bytes: impl Into<Arc<[u8]>>) -> Result<Self> {
        let bytes = bytes.into();
        ensure!(
            !Parser::is_core_wasm(&bytes),
            failed("it is a core WebAssembly module, and a recipe is a component")
                .help("make one of it with `probebox build FILE.wasm`")
        );
        ensure!(
            Parser::is_component(&bytes),
            failed("it is not a WebAssembly component")
                .help("give a recipe's .wasm file, or a name from `probebox recipes`")
        );
        Ok(Self {
            manifest: Manifest::parse(find_manifest(&bytes)?).context("its manifest")?,
            digest: Digest(Sha256::digest(&bytes).into()),
            bytes,
            bundled: false,
            signature: None,
        })
    }

    /// A recipe that is part of probebox.
    pub fn bundled(bytes: &[u8]) -> Result<Self> {
        Ok(Self {
            bundled: true,
            ..Self::from_bytes(bytes)?
        })
    }

    /// Whether it came with a signature, by anyone and valid or not.
    pub fn has_signature(&self) -> bool {
        self.signature.is_some()
    }
}

/// Reads at most one byte past `limit`, so that the caller can tell that there was more.
pub(crate) fn read_up_to(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take(limit.saturating_add(1));
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn read_signature(path: &Path) -> Result<Option<Signature>> {
    match read_up_to(path, 16 << 10) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => match Signature::decode(&String::from_utf8_lossy(&bytes?)) {
            Ok(signature) => Ok(Some(signature)),
            Err(_) => bail!(failed("it is not in minisign's format").help("sign the recipe again")),
        },
    }
}

struct WasmSection<'a> {
    id: u8,
    body: &'a [u8],
    whole: &'a [u8],
}

impl<'a> WasmSection<'a> {
    fn manifest(&self) -> Option<&'a [u8]> {
        let mut reader = BinaryReader::new(self.body, 0);
        (self.id == CUSTOM_SECTION && reader.read_string().ok()? == MANIFEST_SECTION)
            .then(|| &self.body[reader.current_position()..])
    }
}

/// The sections of a component or a module. Their contents are for the sandbox to judge.
fn sections(wasm: &[u8]) -> impl Iterator<Item = Result<WasmSection<'_>>> {
    let mut rest = wasm.get(HEADER_SIZE..).unwrap_or_default();
    iter::from_fn(move || {
        let mut reader = BinaryReader::new(rest, 0);
        let id = reader.read_u8().ok()?;
        let body = (reader.read_var_u32()).and_then(|size| reader.read_bytes(size as usize));
        let Ok(body) = body else {
            rest = &[];
            return Some(Err(anyhow!("it is cut short or damaged")));
        };
        let whole;
        (whole, rest) = rest.split_at(reader.current_position());
        Some(Ok(WasmSection { id, body, whole }))
    })
}

/// The component's own manifest, or else that of a core module in it.
fn find_manifest(component: &[u8]) -> Result<&[u8]> {
    fn keep<'a>(found: &mut Option<&'a [u8]>, section: &WasmSection<'a>) -> Result<()> {
        if let Some(manifest) = section.manifest() {
            ensure!(found.replace(manifest).is_none(), "it has two manifests");
        }
        Ok(())
    }

    let (mut own, mut nested) = (None, None);
    for section in sections(component) {
        let section = section?;
        keep(&mut own, &section)?;
        if section.id == CORE_MODULE_SECTION {
            sections(section.body).try_for_each(|inner| keep(&mut nested, &inner?))?;
        }
    }
    Ok(own.or(nested).ok_or_else(|| {
        failed("it has no manifest, so it is not a probebox recipe").help(format!(
            "a recipe carries its manifest in a custom section named {MANIFEST_SECTION}"
        ))
    })?)
}

/// Gives a component or a core module this manifest, in place of any that it has.
pub fn embed_manifest(wasm: &[u8], toml: &str) -> Result<Vec<u8>> {
    Manifest::parse(toml.as_bytes()).context("the manifest")?;
    ensure!(
        Parser::is_component(wasm) || Parser::is_core_wasm(wasm),
        "it is not WebAssembly"
    );
    let mut output = wasm[..HEADER_SIZE].to_vec();
    for section in sections(wasm) {
        let section = section?;
        if section.manifest().is_none() {
            output.extend_from_slice(section.whole);
        }
    }
    let section = CustomSection {
        name: MANIFEST_SECTION.into(),
        data: toml.as_bytes().into(),
    };
    section.append_to(&mut output);
    Ok(output)
}

/// The SHA-256 of a recipe's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(pub [u8; 32]);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", hex::encode(self.0))
    }
}

impl TryFrom<String> for Digest {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        let mut bytes = [0; 32];
        let text = text.trim().to_ascii_lowercase();
        hex::decode_to_slice(text.trim_start_matches("sha256:"), &mut bytes).map_err(|_| {
            failed("a digest is `sha256:` and 64 hex digits").help("`probebox inspect` shows it")
        })?;
        Ok(Self(bytes))
    }
}
