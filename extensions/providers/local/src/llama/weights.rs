//! Reads safetensors files a tensor at a time. Candle's own readers either hold a whole file in
//! memory, or map it, which is unsound if another program changes the cache.

use std::{
    collections::HashMap,
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use candle_core::{DType, Device, Tensor};
use candle_nn::RmsNorm;
use safetensors::{
    Dtype,
    tensor::{Metadata, TensorInfo},
};

use super::{Checkpoint, Config, projection::Projection};
use crate::{
    fault::Fault,
    folder::{CONFIG, Folder},
};

const MAX_HEADER_BYTES: u64 = 16 * 1024 * 1024;

pub(super) struct Weights<'a> {
    tensors: HashMap<String, Stored>,
    checkpoint: Checkpoint<'a>,
}

struct Stored {
    path: PathBuf,
    /// Where the file's header ends, which is where the offsets in `info` count from.
    data_start: u64,
    info: TensorInfo,
}

impl<'a> Weights<'a> {
    pub(super) fn open(folder: &Folder, checkpoint: Checkpoint<'a>) -> Result<Self, Fault> {
        let mut tensors = HashMap::new();
        for file in folder.weight_files()? {
            let path = folder.path(&file);
            let (header, data_start) = read_header(&path)?;
            tensors.extend(header.tensors().into_iter().map(|(name, info)| {
                (name, Stored { path: path.clone(), data_start, info: info.clone() })
            }));
        }
        Ok(Self { tensors, checkpoint })
    }

    pub(super) fn projection(
        &self,
        name: &str,
        from: usize,
        to: usize,
    ) -> Result<Projection, Fault> {
        let bias = format!("{name}.bias");
        let bias = self.tensors.contains_key(&bias).then(|| self.tensor(&bias, &[to]));
        let weight = self.tensor(&format!("{name}.weight"), &[to, from])?;
        Ok(Projection::new(weight, bias.transpose()?)?)
    }

    pub(super) fn norm(&self, name: &str, config: &Config) -> Result<RmsNorm, Fault> {
        let weight = self.tensor(&format!("{name}.weight"), &[config.hidden])?;
        Ok(RmsNorm::new(weight, config.norm_epsilon))
    }

    /// Widened to 32 bits, since candle cannot multiply bfloat16 on a CPU.
    pub(super) fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor, Fault> {
        (self.checkpoint)()?;
        let Stored { path, data_start, info } =
            self.tensors.get(name).ok_or_else(|| Fault::Missing(format!("tensor {name}")))?;
        let dtype = match info.dtype {
            Dtype::BF16 => DType::BF16,
            Dtype::F16 => DType::F16,
            Dtype::F32 => DType::F32,
            other => return Err(Fault::Unsupported(format!("the weight type {other:?}"))),
        };
        if info.shape != shape {
            let reason = format!("{name} is {:?}, but {CONFIG} implies {shape:?}", info.shape);
            return Err(Fault::damaged(path, reason));
        }
        let (start, end) = info.data_offsets;
        let mut bytes = vec![0; end - start];
        let mut file = File::open(path).map_err(Fault::io(path))?;
        file.seek(SeekFrom::Start(data_start + start as u64)).map_err(Fault::io(path))?;
        file.read_exact(&mut bytes).map_err(Fault::io(path))?;
        Ok(Tensor::from_raw_buffer(&bytes, dtype, shape, &Device::Cpu)?.to_dtype(DType::F32)?)
    }
}

fn read_header(path: &Path) -> Result<(Metadata, u64), Fault> {
    let mut file = File::open(path).map_err(Fault::io(path))?;
    let size = file.metadata().map_err(Fault::io(path))?.len();
    let mut length = [0; 8];
    file.read_exact(&mut length).map_err(|error| Fault::damaged(path, error))?;
    let length = u64::from_le_bytes(length);
    if length > MAX_HEADER_BYTES {
        return Err(Fault::damaged(path, "it is not safetensors; a Git LFS pointer, perhaps"));
    }
    let mut header = vec![0; length as usize];
    file.read_exact(&mut header).map_err(|error| Fault::damaged(path, error))?;
    let header: Metadata =
        serde_json::from_slice(&header).map_err(|error| Fault::damaged(path, error))?;
    let data_start = size_of::<u64>() as u64 + length;
    if size.checked_sub(data_start) != Some(header.data_len() as u64) {
        return Err(Fault::damaged(path, "its size is not what its header says"));
    }
    Ok((header, data_start))
}
