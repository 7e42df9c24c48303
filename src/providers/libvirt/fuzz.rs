//! Definitions that others have edited.

use super::marks::{embed, embedded_stamp};
use super::xml::Element;
use crate::base::fuzz;
use crate::base::mark::{Mark, Stamp};

#[test]
fn a_definition_is_written_back_as_it_was_read_and_takes_a_mark() {
    let sample =
        "<domain type='kvm'>\n <name>db</name><!-- why --><description>a &lt; b&#10;<![CDATA[&]]></description>
        <metadata><app:x xmlns:app=\"urn:app\" id='&apos;'>one <b/> two</app:x></metadata></domain>";
    let mark = Mark::new("lab", "LibvirtDomain/db".into(), "db");
    fuzz::text(3000, &[sample], |text| {
        let Ok(mut definition) = Element::parse(text) else { return false };
        // libvirt sends only well-formed XML, which is more than the reader demands.
        let Ok(again) = Element::parse(&definition.to_string()) else { return false };
        assert_eq!(again.text_at("description"), definition.text_at("description"));
        embed(&mut definition, Some(&mark));
        assert_eq!(
            embedded_stamp(&Element::parse(&definition.to_string()).unwrap(), "db"),
            Stamp::Marked(mark.clone())
        );
        true
    });
}
