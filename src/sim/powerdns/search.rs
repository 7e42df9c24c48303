//! `/search-data`.

use regex::RegexBuilder;
use serde_json::{Value, json};

use super::api::Query;
use super::{Refusal, Zones, ensure};

const DEFAULT_LIMIT: usize = 100;

pub fn search(zones: &Zones, query: &Query) -> Result<Value, Refusal> {
    let parameter = |name: &str| query.get(name).map_or("", String::as_str);
    ensure!(!parameter("q").is_empty(), "Query q can't be blank");
    let limit = if parameter("max").is_empty() { DEFAULT_LIMIT } else { parameter("max").parse().unwrap_or(0) };
    ensure!(limit > 0, "Maximum entries must be larger than 0");
    let object_type = parameter("object_type");
    ensure!(
        matches!(object_type, "" | "all" | "zone" | "record" | "comment"),
        "object_type must be one of the following options: all, zone, record, comment"
    );
    let wanted = |kind: &str| matches!(object_type, "" | "all") || object_type == kind;

    let glob = regex::escape(parameter("q")).replace(r"\*", ".*").replace(r"\?", ".");
    let glob = RegexBuilder::new(&format!("^{glob}$")).case_insensitive(true).dot_matches_new_line(true).build();
    let glob = glob.map_err(|_| Refusal::BadRequest)?;
    // The database holds names without their final dot.
    let name_matches = |name: &str| glob.is_match(name.trim_end_matches('.'));

    let (mut named, mut records, mut comments) = (Vec::new(), Vec::new(), Vec::new());
    for zone in zones.values() {
        let (zone_name, id) = (&zone.name, zone.id());
        if wanted("zone") && name_matches(zone_name) {
            named.push(json!({"object_type": "zone", "name": zone_name, "zone_id": id}));
        }
        for ((name, kind), set) in &zone.sets {
            let matches = |content: &str| name_matches(name) || glob.is_match(content);
            let hit = |object_type: &str, content: &str| json!({"object_type": object_type, "name": name, "type": kind, "content": content, "zone": zone_name, "zone_id": id});
            for record in
                set.records.iter().filter(|record| wanted("record") && matches(record.content.trim_end_matches('.')))
            {
                let mut hit = hit("record", &record.content);
                hit["ttl"] = json!(set.ttl);
                hit["disabled"] = json!(record.disabled);
                records.push(hit);
            }
            let matching = set.comments.iter().filter(|comment| wanted("comment") && matches(&comment.content));
            comments.extend(matching.map(|comment| hit("comment", &comment.content)));
        }
    }
    Ok([named, records, comments].into_iter().flat_map(|hits| hits.into_iter().take(limit)).collect())
}
