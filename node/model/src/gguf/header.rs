//! The header of one GGUF file. No count or length in it sizes an allocation: an array stays a view
//! of the file, and everything else grows only as its bytes are found.

use std::borrow::Cow;
use std::collections::HashMap;

use bytes::Bytes;
use lazaret_graph::{Tensor, WeightType};
use serde_json::Value;

use crate::error::require;
use crate::settings::Settings;
use crate::{Problem, mapped};

const MOST_ENTRIES: u64 = 1 << 16;
const MOST_ELEMENTS: u64 = 1 << 22;
const LONGEST_STRING: u64 = 1 << 27;

const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// ggml's tensor types by number, so that one with no kernel can be refused by name.
#[rustfmt::skip]
const TYPE_NAMES: [&str; 42] = [
    "F32", "F16", "Q4_0", "Q4_1", "Q4_2", "Q4_3", "Q5_0", "Q5_1", "Q8_0", "Q8_1", "Q2_K", "Q3_K",
    "Q4_K", "Q5_K", "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S",
    "IQ2_S", "IQ4_XS", "I8", "I16", "I32", "I64", "F64", "IQ1_M", "BF16", "Q4_0_4_4", "Q4_0_4_8",
    "Q4_0_8_8", "TQ1_0", "TQ2_0", "IQ4_NL_4_4", "IQ4_NL_4_8", "IQ4_NL_8_8", "MXFP4", "NVFP4", "Q1_0",
];

pub(super) struct Header {
    /// Every value that is not an array. An array's key is here too, with an empty one, so that
    /// reading it as a number is an error.
    pub settings: Settings,
    arrays: HashMap<String, Array>,
    pub tensors: Vec<Tensor>,
}

struct Array {
    element: u32,
    count: u64,
    bytes: Bytes,
}

/// A tensor whose data is still to be found.
struct Placed {
    tensor: Tensor,
    start: u64,
    end: u64,
}

impl Header {
    pub fn parse(file: &Bytes) -> Result<Self, Problem> {
        let (header, mut reader, tensor_count) = Self::begin(file)?;
        let mut placed = Vec::new();
        for _ in 0..tensor_count {
            placed.push(reader.tensor()?);
        }
        let alignment: u32 = header.settings.or("general.alignment", 32)?;
        require!(alignment.is_power_of_two(), "its alignment is {alignment}");
        let data_start = (reader.at as u64).next_multiple_of(alignment.into());
        Ok(Self { tensors: attach_data(placed, file, data_start)?, ..header })
    }

    pub fn without_tensors(file: &Bytes) -> Result<Self, Problem> {
        Ok(Self::begin(file)?.0)
    }

    /// The settings, the place where the list of tensors begins, and its length.
    fn begin(file: &Bytes) -> Result<(Self, Reader<'_>, u64), Problem> {
        if !b"GGUF".starts_with(&file[..file.len().min(4)]) {
            return Err(mapped::stand_in(file).unwrap_or(Problem::NotAModel));
        }
        let mut reader = Reader { bytes: file, at: 0 };
        reader.take(4)?;
        match reader.u32()? {
            2 | 3 => {}
            version if matches!(version.swap_bytes(), 2 | 3) => {
                return Err(Problem::unsupported("byte order", "big-endian", ["little-endian"]));
            }
            other => {
                return Err(Problem::unsupported("GGUF version", &other.to_string(), ["2", "3"]));
            }
        }
        let tensor_count = reader.count("tensors", MOST_ENTRIES)?;
        let setting_count = reader.count("settings", MOST_ENTRIES)?;

        let (mut settings, mut arrays) = (Settings::default(), HashMap::new());
        for _ in 0..setting_count {
            let key = reader.text()?.into_owned();
            let value = match reader.u32()? {
                ARRAY => {
                    arrays.insert(key.clone(), reader.array(file)?);
                    Value::Array(Vec::new())
                }
                kind => reader.scalar(kind)?,
            };
            require!(!settings.0.contains_key(&key), "it has the setting {key:?} twice");
            settings.0.insert(key, value);
        }
        Ok((Self { settings, arrays, tensors: Vec::new() }, reader, tensor_count))
    }

    pub fn strings(&self, key: &str) -> Result<Vec<Cow<'_, str>>, Problem> {
        let missing = || Problem::Missing { what: "list", name: key.into() };
        let array = self.arrays.get(key).ok_or_else(missing)?;
        require!(array.element == STRING, "its list {key:?} does not hold strings");
        let mut reader = Reader { bytes: &array.bytes, at: 0 };
        (0..array.count).map(|_| reader.text()).collect()
    }

    /// Empty if the file has no such list.
    pub fn numbers(&self, key: &str) -> Result<Vec<f64>, Problem> {
        let Some(array) = self.arrays.get(key) else { return Ok(Vec::new()) };
        let mut reader = Reader { bytes: &array.bytes, at: 0 };
        let wrong = || Problem::Invalid(format!("its list {key:?} does not hold finite numbers"));
        (0..array.count).map(|_| reader.scalar(array.element)?.as_f64().ok_or_else(wrong)).collect()
    }
}

fn attach_data(mut placed: Vec<Placed>, file: &Bytes, start: u64) -> Result<Vec<Tensor>, Problem> {
    placed.sort_by_key(|tensor| tensor.start);
    for pair in placed.windows(2) {
        let names = (&pair[0].tensor.name, &pair[1].tensor.name);
        require!(pair[0].end <= pair[1].start, "its tensors {names:?} overlap");
    }
    let needs = placed.last().map_or(0, |last| start.saturating_add(last.end));
    if needs > file.len() as u64 {
        return Err(Problem::CutOff { has: file.len() as u64, needs });
    }
    let data = |at: &Placed| file.slice((start + at.start) as usize..(start + at.end) as usize);
    Ok(placed.into_iter().map(|placed| Tensor { data: data(&placed), ..placed.tensor }).collect())
}

struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8], Problem> {
        let cut_off = || Problem::CutOffInHeader { has: self.bytes.len() as u64 };
        let taken = self.bytes[self.at..].get(..length).ok_or_else(cut_off)?;
        self.at += length;
        Ok(taken)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Problem> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.take(N)?);
        Ok(bytes)
    }

    fn u32(&mut self) -> Result<u32, Problem> {
        self.fixed().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64, Problem> {
        self.fixed().map(u64::from_le_bytes)
    }

    fn count(&mut self, what: &'static str, most: u64) -> Result<u64, Problem> {
        let count = self.u64()?;
        if count > most { Err(Problem::Implausible { count, what }) } else { Ok(count) }
    }

    fn string(&mut self) -> Result<&'a [u8], Problem> {
        let length = self.count("bytes in one string", LONGEST_STRING)?;
        self.take(length as usize)
    }

    fn text(&mut self) -> Result<Cow<'a, str>, Problem> {
        self.string().map(String::from_utf8_lossy)
    }

    fn scalar(&mut self, kind: u32) -> Result<Value, Problem> {
        // JSON has no NaN, and a null would count as absent.
        let float = |x: f64| if x.is_finite() { x.into() } else { Value::from(x.to_string()) };
        Ok(match kind {
            0 => u8::from_le_bytes(self.fixed()?).into(),
            1 => i8::from_le_bytes(self.fixed()?).into(),
            2 => u16::from_le_bytes(self.fixed()?).into(),
            3 => i16::from_le_bytes(self.fixed()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.fixed()?).into(),
            6 => float(f32::from_le_bytes(self.fixed()?).into()),
            7 => (self.fixed()? != [0]).into(),
            STRING => self.text()?.into(),
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.fixed()?).into(),
            12 => float(f64::from_le_bytes(self.fixed()?)),
            _ => return Err(Problem::Invalid(format!("its header has a value of type {kind}"))),
        })
    }

    fn array(&mut self, file: &Bytes) -> Result<Array, Problem> {
        let element = self.u32()?;
        let count = self.count("items in one list", MOST_ELEMENTS)?;
        let start = self.at;
        for _ in 0..count {
            match element {
                STRING => self.string().map(drop)?,
                _ => self.scalar(element).map(drop)?,
            }
        }
        Ok(Array { element, count, bytes: file.slice(start..self.at) })
    }

    fn tensor(&mut self) -> Result<Placed, Problem> {
        let name = self.text()?.into_owned();
        let rank = self.u32()? as usize;
        require!(rank <= 4, "the tensor {name:?} has {rank} dimensions");
        let mut dims = [1; 4];
        for dim in &mut dims[..rank] {
            *dim = self.count("weights along one side of a tensor", u32::MAX.into())? as usize;
        }
        let kind = weight_type(self.u32()?)?;
        let start = self.u64()?;
        let [cols, rows, matrices, more] = dims;
        let matrices = matrices.saturating_mul(more);
        require!(
            cols.is_multiple_of(kind.group_weights()),
            "the tensor {name:?} has rows of {cols}, which {kind} cannot store"
        );
        let size = (kind.row_bytes(cols) as u64).saturating_mul(rows as u64);
        let end = size.saturating_mul(matrices as u64).saturating_add(start);
        require!(end < u64::MAX, "the tensor {name:?} is larger than any file");
        let tensor = Tensor { name, kind, matrices, rows, cols, data: Bytes::new() };
        Ok(Placed { tensor, start, end })
    }
}

fn weight_type(number: u32) -> Result<WeightType, Problem> {
    let name = TYPE_NAMES.get(number as usize).map_or(format!("number {number}"), |&n| n.into());
    WeightType::ALL.into_iter().find(|kind| kind.to_string() == name).ok_or_else(|| {
        let supported = WeightType::ALL.map(|kind| kind.to_string());
        Problem::unsupported("tensor type", &name, supported.iter().map(String::as_str))
    })
}
