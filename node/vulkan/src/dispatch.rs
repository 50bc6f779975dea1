//! One run of a shader: its constants, its grid, and the memory that it reads and writes.

use lazaret_shaders::{Constant, Shader};

use crate::placement::Region;

/// The sizes of a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Counts {
    pub rows: usize,
    pub outputs: usize,
    /// Tiles of rows, for attention.
    pub tiles: usize,
    /// The splits that attention starts for each row.
    pub splits: usize,
    /// The step's description, in workgroups of the shader that copies it.
    pub staged: usize,
}

/// A number that is known once the step is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    Fixed(usize),
    /// The rows, `times` over, in groups of `per`.
    Rows {
        times: usize,
        per: usize,
    },
    /// The most groups of `per` that the rows' choices among `experts` can make.
    ExpertGroups {
        used: usize,
        per: usize,
        experts: usize,
    },
    Tiles,
    Splits,
    Staged,
}

impl Extent {
    pub(crate) const ROWS: Self = Self::Rows { times: 1, per: 1 };

    pub(crate) fn of(self, counts: &Counts) -> usize {
        match self {
            Self::Fixed(count) => count,
            Self::Rows { times, per } => (counts.rows * times).div_ceil(per),
            Self::ExpertGroups { used, per, experts } => {
                let pairs = counts.rows * used;
                pairs.min((pairs + experts * (per - 1)) / per)
            }
            Self::Tiles => counts.tiles,
            Self::Splits => counts.splits,
            Self::Staged => counts.staged,
        }
    }
}

impl From<usize> for Extent {
    fn from(count: usize) -> Self {
        Self::Fixed(count)
    }
}

/// A part of the step's description.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Section {
    Rows,
    Draws,
    Tiles,
    Tables,
}

/// Some memory. All but `Device` belong to the frame, and get their address when it records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Device(Region),
    /// The step's description as the host wrote it, and its copy on the device.
    HostStep,
    Step(Section),
    Results,
}

impl Place {
    pub(crate) fn overlaps(self, other: Self) -> bool {
        match (self, other) {
            (Self::Device(a), Self::Device(b)) => {
                a.address < b.address + b.bytes && b.address < a.address + a.bytes
            }
            // One dispatch writes every section.
            (Self::Step(_), Self::Step(_)) => true,
            _ => self == other,
        }
    }
}

impl From<Region> for Place {
    fn from(region: Region) -> Self {
        Self::Device(region)
    }
}

impl From<Section> for Place {
    fn from(section: Section) -> Self {
        Self::Step(section)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Argument {
    Count(Extent),
    Reads(Place),
    /// And perhaps reads.
    Writes(Place),
}

/// The bytes that a dispatch cannot avoid reading, for the profile.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Traffic {
    #[default]
    None,
    Weights(u64),
    /// Each row reads `used` of `experts`, which are `bytes` in all.
    Experts {
        bytes: u64,
        used: usize,
        experts: usize,
    },
    PerCachedToken(u64),
}

impl Traffic {
    pub(crate) fn bytes(self, rows: usize, cached_tokens: usize) -> u64 {
        match self {
            Self::None => 0,
            Self::Weights(bytes) => bytes,
            // What is expected if rows choose at random.
            Self::Experts { bytes, used, experts } => {
                let missed = (1.0 - used as f64 / experts as f64).powi(rows as i32);
                (bytes as f64 * (1.0 - missed)) as u64
            }
            Self::PerCachedToken(bytes) => bytes * cached_tokens as u64,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Dispatch {
    /// The variant's name, and what tells this dispatch from its others.
    pub label: String,
    pub shader: Shader,
    pub grid: [Extent; 3],
    pub arguments: Vec<(&'static str, Argument)>,
    pub traffic: Traffic,
}

impl Dispatch {
    pub(crate) fn new(file: &'static str, threads: usize) -> Self {
        let (shader, grid) = (Shader::new(file), [Extent::Fixed(1); 3]);
        Self { label: String::new(), shader, grid, arguments: Vec::new(), traffic: Traffic::None }
            .with("THREADS", threads)
    }

    pub(crate) fn with(mut self, name: &'static str, value: impl Constant) -> Self {
        self.shader.set(name, value);
        self
    }

    pub(crate) fn over(mut self, x: impl Into<Extent>, y: impl Into<Extent>) -> Self {
        self.grid[..2].copy_from_slice(&[x.into(), y.into()]);
        self
    }

    pub(crate) fn count(mut self, name: &'static str, count: Extent) -> Self {
        self.arguments.push((name, Argument::Count(count)));
        self
    }

    pub(crate) fn reads(self, name: &'static str, place: impl Into<Place>) -> Self {
        self.may_read(name, Some(place))
    }

    pub(crate) fn writes(self, name: &'static str, place: impl Into<Place>) -> Self {
        self.may_write(name, Some(place))
    }

    /// A buffer that is not given is null in the shader.
    pub(crate) fn may_read(mut self, name: &'static str, place: Option<impl Into<Place>>) -> Self {
        self.arguments.extend(place.map(|place| (name, Argument::Reads(place.into()))));
        self
    }

    pub(crate) fn may_write(mut self, name: &'static str, place: Option<impl Into<Place>>) -> Self {
        self.arguments.extend(place.map(|place| (name, Argument::Writes(place.into()))));
        self
    }

    pub(crate) fn moving(self, traffic: Traffic) -> Self {
        Self { traffic, ..self }
    }

    /// Whether the two have to run one after the other.
    fn conflicts_with(&self, other: &Self) -> bool {
        use Argument::{Reads, Writes};
        self.arguments.iter().any(|(_, a)| {
            other.arguments.iter().any(|(_, b)| match (*a, *b) {
                (Writes(a), Reads(b) | Writes(b)) | (Reads(a), Writes(b)) => a.overlaps(b),
                _ => false,
            })
        })
    }
}

/// Whether each dispatch needs a barrier before it. The first always does.
pub(crate) fn barriers(dispatches: &[Dispatch]) -> Vec<bool> {
    let mut running = 0;
    let needs_one = |(index, dispatch): (usize, &Dispatch)| {
        let needed = index == 0
            || dispatches[running..index].iter().any(|other| dispatch.conflicts_with(other));
        if needed {
            running = index;
        }
        needed
    };
    dispatches.iter().enumerate().map(needs_one).collect()
}
