//! Columns for a terminal.

use unicode_width::UnicodeWidthStr;

pub(super) use super::text::printable;

pub(super) const NOTHING: &str = "-";

pub(super) fn align(rows: &[Vec<String>]) -> String {
    let width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|it| it.width()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let pad =
            |(cell, width): (&String, _)| cell.clone() + &" ".repeat(width + 2 - cell.width());
        row.iter().zip(&widths).map(pad).collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_past_wide_characters() {
        let rows = [["通义", "1"], ["abc", "2"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(align(&rows), "通义  1\nabc   2\n");
    }
}
