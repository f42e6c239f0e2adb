//! Each device's ledger, from the process's total down to its tensors.

use floodmark_analysis::ledger::{Ledger, LedgerRow};
use floodmark_analysis::{Bytes, Count};
use floodmark_format::Pool;

use super::{BOLD, DIM, Level, Page, ProcessView, or_unknown, shortened};

/// The host's breakdown is shown only beside a GPU's; alone, it says no more than the lines on RSS.
pub(super) fn ledgers(page: &mut Page, view: &ProcessView<'_>) {
    let ledgers = &view.answers.ledgers;
    let (host, devices): (Vec<_>, Vec<_>) = ledgers.iter().partition(|b| b.device == Pool::CPU);
    for ledger in &devices {
        state(page, ledger);
        if view.detail.level == Level::Full {
            list(page, "by library", &ledger.libraries, view.detail.top);
            copies(page, ledger);
            list(page, "dynamic shared memory per block", &ledger.kernels, view.detail.fewer());
        }
    }
    if !devices.is_empty() && view.detail.level == Level::Full {
        host.into_iter().for_each(|ledger| state(page, ledger));
    }
}

fn signed(bytes: i64) -> String {
    format!("{}{}", if bytes < 0 { "-" } else { "" }, Bytes(bytes.unsigned_abs()))
}

fn state(page: &mut Page, ledger: &Ledger) {
    page.section().put(BOLD, format_args!("Memory on {}", ledger.device));
    let capacity = ledger.capacity_bytes.map(|bytes| Bytes(bytes).to_string());
    let facts: Vec<_> = ledger.model.iter().cloned().chain(capacity).collect();
    if !facts.is_empty() {
        page.put(DIM, format_args!("  ({})", facts.join(", ")));
    }
    page.end_line();

    let is_host = ledger.device == Pool::CPU;
    let source = match ledger.total_bytes {
        _ if is_host => "RSS",
        _ if ledger.is_on_host => "a software device: these bytes count on the cpu too",
        None => "the driver does not tell",
        Some(_) if ledger.total_is_estimate => "estimated from the driver's nearest reading",
        Some(_) => "as the driver counts it",
    };
    let total = or_unknown(ledger.total_bytes.map(Bytes));
    let mut rows = vec![vec!["this process".to_owned(), total, source.to_owned()]];
    add_rows(&mut rows, &ledger.lines, 1);
    if let Some(bytes) = ledger.unexplained_bytes {
        let remark = match (is_host, bytes < 0) {
            (_, true) => "allocated and not resident",
            (true, false) => "freed memory that the heap keeps, stacks and static data",
            (false, false) => "the driver's own: context, kernel code and rounding",
        };
        rows.push(vec!["  unexplained".to_owned(), signed(bytes), remark.to_owned()]);
    }
    if let Some(bytes) = ledger.managed_bytes {
        let remark = "at most; it moves between host and device".to_owned();
        rows.push(vec!["managed memory".to_owned(), Bytes(bytes).to_string(), remark]);
    }
    page.table(&rows, &[0, 2]);
}

fn add_rows(rows: &mut Vec<Vec<String>>, lines: &[LedgerRow], depth: usize) {
    for line in lines {
        rows.push(vec![format!("{}{}", "  ".repeat(depth), line.name), signed(line.bytes)]);
        add_rows(rows, &line.within, depth + 1);
    }
}

fn list(page: &mut Page, title: &str, lines: &[LedgerRow], top: usize) {
    let row = |line: &LedgerRow| vec![signed(line.bytes), shortened(&line.name, 80)];
    let mut rows = vec![vec![String::new(), title.to_owned()]];
    rows.extend(lines.iter().take(top).map(row));
    if let Some(more @ 1..) = lines.len().checked_sub(top) {
        rows.push(vec![String::new(), format!("and {more} more")]);
    }
    if !lines.is_empty() {
        page.section().table(&rows, &[1]);
    }
}

fn copies(page: &mut Page, ledger: &Ledger) {
    let mut rows = vec![["copied", "copies", "from", "to"].map(String::from).to_vec()];
    for copies in &ledger.copies {
        let (bytes, count) = (Bytes(copies.bytes).to_string(), Count(copies.count).to_string());
        rows.push(vec![bytes, count, copies.from.clone(), copies.to.clone()]);
    }
    if rows.len() > 1 {
        page.section().table(&rows, &[2, 3]);
    }
}
