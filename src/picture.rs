//! Picture files as the pixels that a person would see.

use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Rgb, RgbImage};
use imjudge_models::{Filter, resize};

/// A little over 16,384 × 8,192. A file's header is checked against it before any pixel is decoded.
pub const MAX_PIXELS: u64 = 140_000_000;
pub const MAX_SIDE: u64 = 65_535;
pub const MAX_FILE_BYTES: u64 = 1 << 30;
const DIVIDER: u32 = 10;

/// Whether a picture's file is there and of a size to read, without reading it.
pub fn check_file(path: &Path) -> Result<()> {
    let file = std::fs::metadata(path).with_context(|| format!("cannot find the picture {}", path.display()))?;
    ensure!(file.is_file(), "the picture {} is not a file", path.display());
    ensure!(file.len() <= MAX_FILE_BYTES, "the picture {} is over the limit of {MAX_FILE_BYTES} bytes", path.display());
    Ok(())
}

/// Upright, 8-bit RGB, with transparency flattened on white. The format is told by the content.
pub fn open(path: &Path) -> Result<RgbImage> {
    check_file(path)?;
    let file = BufReader::new(fs_err::File::open(path)?);
    let decode = || {
        let reader = ImageReader::new(file).with_guessed_format()?;
        // The JPEG decoder would fill the missing part with grey, and say nothing.
        ensure!(
            reader.format() != Some(ImageFormat::Jpeg) || jpeg_has_its_end(&fs_err::read(path)?),
            "the file is cut short"
        );
        let mut decoder = reader.into_decoder()?;
        let (width, height) = decoder.dimensions();
        check_size(width.into(), height.into())?;
        let orientation = decoder.orientation()?;
        let mut image = DynamicImage::from_decoder(decoder)?;
        image.apply_orientation(orientation);
        anyhow::Ok(flatten(image))
    };
    decode().with_context(|| format!("cannot read the picture {}", path.display()))
}

/// Whether an end marker follows the header segments. Those are skipped, since a thumbnail in one has its own.
fn jpeg_has_its_end(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xDA;
    let mut rest = &bytes[2..];
    while let [0xFF, marker @ 0xC0..=0xFE, high, low, ..] = *rest
        && marker != START_OF_SCAN
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    rest.windows(2).rev().any(|pair| pair == [0xFF, 0xD9])
}

fn check_size(width: u64, height: u64) -> Result<()> {
    let fits = width.max(height) <= MAX_SIDE && (1..=MAX_PIXELS).contains(&(width * height));
    ensure!(fits, "it is {width}×{height}; the limits are {MAX_PIXELS} pixels, and {MAX_SIDE} on a side");
    Ok(())
}

fn flatten(image: DynamicImage) -> RgbImage {
    if !image.color().has_alpha() {
        return image.into_rgb8();
    }
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0.map(u32::from);
        Rgb([red, green, blue].map(|value| ((value * alpha + 255 * (255 - alpha) + 127) / 255) as u8))
    })
}

/// VIEScore's merge: all at their mean height, left to right, with a divider of white between two black lines.
pub fn open_side_by_side(paths: &[PathBuf]) -> Result<RgbImage> {
    if let [only] = paths {
        return open(only);
    }
    let images = paths.iter().map(|path| open(path)).collect::<Result<Vec<_>>>()?;
    ensure!(!images.is_empty(), "an image part names no file");
    let height = images.iter().map(|image| u64::from(image.height())).sum::<u64>() / images.len() as u64;
    let scaled = |image: &RgbImage| (u64::from(image.width()) * height / u64::from(image.height())).max(1);
    let width = images.iter().map(|image| scaled(image) + u64::from(DIVIDER)).sum::<u64>() - u64::from(DIVIDER);
    check_size(width, height).context("cannot place the pictures side by side")?;

    let mut merged = RgbImage::new(width as u32, height as u32);
    let white = RgbImage::from_pixel(DIVIDER - 2, merged.height(), Rgb([255; 3]));
    let mut left = 0;
    for image in &images {
        let resized = resize(image, scaled(image) as u32, merged.height(), Filter::Bicubic)?;
        image::imageops::replace(&mut merged, &resized, left, 0);
        image::imageops::replace(&mut merged, &white, left + i64::from(resized.width()) + 1, 0);
        left += i64::from(resized.width() + DIVIDER);
    }
    Ok(merged)
}
