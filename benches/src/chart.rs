//! Draws `docs/guard-cpu.svg`.

use std::{fmt::Write, fs};

use crate::load::Figures;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/guard-cpu.svg");

/// One bar for each `mode/name` route.
pub fn draw(rows: &[(&str, Figures)]) {
    let longest = rows.iter().map(|row| row.1.guard_cpu()).fold(0.0, f64::max);
    let (mut marks, mut y, mut last_mode) = (String::new(), 34, "");
    for (route, figures) in rows {
        let (mode, name) = route.split_once('/').unwrap();
        if mode != last_mode {
            y += 26;
            let _ = writeln!(
                marks,
                r#"<text x="16" y="{y}" font-weight="bold">{mode}</text>"#
            );
            last_mode = mode;
        } else {
            y += 20;
        }
        let (cpu, top) = (figures.guard_cpu(), y - 12);
        let width = cpu / longest * 400.0;
        let color = if ["no-repeat", "try_lock"].contains(&name) {
            "#0b7a5b"
        } else {
            "#a5adb8"
        };
        let _ = writeln!(
            marks,
            r#"<text x="210" y="{y}" text-anchor="end">{name}</text><rect x="220" y="{top}" width="{width:.0}" height="15" fill="{color}"/><text x="{:.0}" y="{y}">{cpu:.1}</text>"#,
            226.0 + width
        );
    }
    let svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="26" font-size="15">CPU that the guard adds to a request, in µs (app plus Redis; less is better)</text>
{marks}</svg>
"##,
        y + 20
    );
    fs::write(PATH, svg).unwrap();
}
