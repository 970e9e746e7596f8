//! Reads safetensors files a tensor at a time. Reading a whole file would hold it in memory
//! twice, and mapping it is unsound if another program changes the cache.

use std::{
    collections::HashMap,
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use ndarray::{ArcArray2, Array1};
use safetensors::{
    Dtype,
    tensor::{Metadata, TensorInfo},
};
use turnhouse_arithmetic::{Precision, Projection, RmsNorm};

use super::{CancelCheck, Config};
use crate::{
    error::LocalError,
    folder::{CONFIG, Folder},
};

const MAX_HEADER_BYTES: u64 = 16 * 1024 * 1024;

/// Where each of a model's tensors is stored. A tensor is read when it is asked for.
pub(super) struct Weights<'a> {
    tensors: HashMap<String, Stored>,
    check_canceled: CancelCheck<'a>,
}

struct Stored {
    path: PathBuf,
    /// Where the file's header ends, which is where the offsets in `info` count from.
    data_start: u64,
    info: TensorInfo,
}

impl<'a> Weights<'a> {
    pub(super) fn open(
        folder: &Folder,
        check_canceled: CancelCheck<'a>,
    ) -> Result<Self, LocalError> {
        let mut tensors = HashMap::new();
        for file in folder.weight_files()? {
            let path = folder.path(&file);
            let (header, data_start) = read_header(&path)?;
            tensors.extend(header.tensors().into_iter().map(|(name, info)| {
                (name, Stored { path: path.clone(), data_start, info: info.clone() })
            }));
        }
        Ok(Self { tensors, check_canceled })
    }

    pub(super) fn projection(
        &self,
        name: &str,
        from: usize,
        to: usize,
    ) -> Result<Projection, LocalError> {
        let bias = format!("{name}.bias");
        let bias = self.tensors.contains_key(&bias).then(|| self.tensor(&bias, &[to]));
        let weight = self.matrix(&format!("{name}.weight"), to, from)?;
        Ok(Projection { weight, bias: bias.transpose()?.map(Array1::from) })
    }

    pub(super) fn norm(&self, name: &str, config: &Config) -> Result<RmsNorm, LocalError> {
        let weight = self.tensor(&format!("{name}.weight"), &[config.hidden])?;
        Ok(RmsNorm { weight: weight.into(), epsilon: config.norm_epsilon as f32 })
    }

    pub(super) fn matrix(
        &self,
        name: &str,
        rows: usize,
        columns: usize,
    ) -> Result<ArcArray2<f32>, LocalError> {
        Ok(ArcArray2::from_shape_vec((rows, columns), self.tensor(name, &[rows, columns])?)?)
    }

    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>, LocalError> {
        (self.check_canceled)()?;
        let Stored { path, data_start, info } =
            self.tensors.get(name).ok_or_else(|| LocalError::Missing(format!("tensor {name}")))?;
        let precision = match info.dtype {
            Dtype::BF16 => Precision::Bf16,
            Dtype::F16 => Precision::F16,
            Dtype::F32 => Precision::F32,
            other => return Err(LocalError::Unsupported(format!("the weight type {other:?}"))),
        };
        if info.shape != shape {
            let reason = format!("{name} is {:?}, but {CONFIG} implies {shape:?}", info.shape);
            return Err(LocalError::damaged(path, reason));
        }
        let (start, end) = info.data_offsets;
        let mut bytes = vec![0; end - start];
        let mut file = File::open(path).map_err(LocalError::io(path))?;
        file.seek(SeekFrom::Start(data_start + start as u64)).map_err(LocalError::io(path))?;
        file.read_exact(&mut bytes).map_err(LocalError::io(path))?;
        Ok(precision.widen(&bytes))
    }
}

fn read_header(path: &Path) -> Result<(Metadata, u64), LocalError> {
    let mut file = File::open(path).map_err(LocalError::io(path))?;
    let size = file.metadata().map_err(LocalError::io(path))?.len();
    let mut length = [0; 8];
    file.read_exact(&mut length).map_err(|error| LocalError::damaged(path, error))?;
    let length = u64::from_le_bytes(length);
    if length > MAX_HEADER_BYTES {
        return Err(LocalError::damaged(path, "it is not safetensors; a Git LFS pointer, perhaps"));
    }
    let mut header = vec![0; length as usize];
    file.read_exact(&mut header).map_err(|error| LocalError::damaged(path, error))?;
    let header: Metadata =
        serde_json::from_slice(&header).map_err(|error| LocalError::damaged(path, error))?;
    let data_start = size_of::<u64>() as u64 + length;
    if size.checked_sub(data_start) != Some(header.data_len() as u64) {
        return Err(LocalError::damaged(path, "its size is not what its header says"));
    }
    Ok((header, data_start))
}
