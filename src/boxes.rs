//! How a judge writes the corners of a box. The values alone cannot tell one convention from another.

use imjudge_models::GridLimits;
use serde::{Deserialize, Serialize};

/// Left, top, right and bottom.
pub type Corners = [f64; 4];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Convention {
    /// From 0 to 1000 along each side.
    #[default]
    Thousandths,
    /// The same, with y before x.
    ThousandthsYFirst,
    /// Pixels of the picture as it is sent to a hosted judge.
    SentPixels { max_pixels: u64 },
    /// Pixels of the picture once it is resized to a grid of patches.
    GridPixels(GridLimits),
    /// From 0 to 1, on the picture padded to a square.
    PaddedSquare,
}

impl Convention {
    /// The largest x and y that the judge would write for a picture of `size`.
    pub fn extent(self, size: [u32; 2]) -> anyhow::Result<[u32; 2]> {
        Ok(match self {
            Self::Thousandths | Self::ThousandthsYFirst => [1000; 2],
            Self::SentPixels { max_pixels } => crate::picture::size_within(size, max_pixels),
            Self::GridPixels(limits) => limits.resized(size)?,
            Self::PaddedSquare => [1; 2],
        })
    }

    /// A written box in the pixels of the original picture.
    pub fn restore(self, written: [f64; 4], size: [u32; 2]) -> anyhow::Result<Corners> {
        let (extent, longer) = (self.extent(size)?, f64::from(size[0].max(size[1])));
        Ok(std::array::from_fn(|index| {
            let (value, side) =
                (written[index ^ usize::from(self == Self::ThousandthsYFirst)], f64::from(size[index % 2]));
            match self {
                Self::PaddedSquare => value * longer - (longer - side) / 2.0,
                _ => value * side / f64::from(extent[index % 2]),
            }
        }))
    }
}
