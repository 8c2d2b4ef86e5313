use std::cell::{OnceCell, RefCell};
use std::ops::Deref;
use std::rc::{Rc, Weak};

use crate::{Member, Result, SiteInfo, Source, Variable, wit};

/// A search for sites.
#[must_use]
pub struct Query(wit::symbols::Query);

impl Query {
    /// Starts from a place, such as `tcp_*`, `nf_conntrack:nf_ct*`, `vfs_read:12`,
    /// `do_sys_open%return` or `tracepoint:skb:kfree_skb`.
    pub fn new(place: &str) -> Self {
        Self(wit::symbols::Query::new(place))
    }

    /// Searches another place instead, if those before it have no site that can be probed.
    /// May be repeated.
    pub fn or_else(self, place: &str) -> Self {
        self.0.or_else(place);
        self
    }

    /// Takes the functions' returns instead of their entries.
    pub fn at_return(self) -> Self {
        self.0.at_return();
        self
    }

    /// Adds inlined copies to what a wildcard matches. An exact name always has them.
    pub fn with_inlines(self) -> Self {
        self.0.with_inlines();
        self
    }

    /// Adds the functions that the matches call directly, to this depth.
    pub fn with_callees(self, depth: u32) -> Self {
        self.0.with_callees(depth);
        self
    }

    /// Leaves out the functions that match a glob. May be repeated.
    pub fn exclude(self, glob: &str) -> Self {
        self.0.exclude(glob);
        self
    }

    /// Keeps the sites whose ELF section matches a glob.
    pub fn in_section(self, glob: &str) -> Self {
        self.0.in_section(glob);
        self
    }

    /// Keeps the sites whose source file matches a glob.
    pub fn in_file(self, glob: &str) -> Self {
        self.0.in_file(glob);
        self
    }

    /// Keeps the functions whose name matches a regular expression.
    pub fn matching(self, regex: &str) -> Self {
        self.0.matching(regex);
        self
    }

    /// Keeps the functions with a parameter of a type, such as `struct sk_buff *`. May be repeated.
    pub fn taking(self, type_name: &str) -> Self {
        self.0.taking(type_name);
        self
    }

    /// Every site that matches. It is an error if there is none.
    pub fn sites(self) -> Result<Vec<Site>> {
        let mut sites = Vec::new();
        loop {
            let page = self.0.next_page()?;
            if page.is_empty() {
                return Ok(sites);
            }
            sites.extend(page.into_iter().map(Site::new));
        }
    }
}

/// One spot where a probe can go, with the fields of [`SiteInfo`]. It is cheap to clone.
#[derive(Clone)]
pub struct Site(Rc<Shared>);

struct Shared {
    info: SiteInfo,
    source: OnceCell<Option<Source>>,
}

thread_local! {
    /// The sites whose source has not been fetched. Weak, so that none is fetched for a site that
    /// the recipe has already rejected.
    static WITHOUT_SOURCE: RefCell<Vec<Weak<Shared>>> = const { RefCell::new(Vec::new()) };
}

impl Site {
    fn new(info: SiteInfo) -> Self {
        let shared = Rc::new(Shared {
            info,
            source: OnceCell::new(),
        });
        WITHOUT_SOURCE.with_borrow_mut(|sites| sites.push(Rc::downgrade(&shared)));
        Self(shared)
    }

    /// Where this site is in the source; nothing without debug info.
    ///
    /// The first call asks the host once, for every site that the recipe still holds. So when you
    /// select by name and by file, drop sites by name first.
    pub fn source(&self) -> Result<Option<&Source>> {
        if self.0.source.get().is_none() {
            WITHOUT_SOURCE.with_borrow_mut(fetch_sources)?;
        }
        Ok(self.0.source.get().and_then(Option::as_ref))
    }

    /// The file of [`source`](Self::source).
    pub fn file(&self) -> Result<Option<&str>> {
        Ok(self.source()?.map(|source| source.file.as_str()))
    }

    /// The parameters and locals in scope here.
    pub fn variables(&self) -> Result<Vec<Variable>> {
        Ok(wit::symbols::variables(self.id)?)
    }
}

fn fetch_sources(waiting: &mut Vec<Weak<Shared>>) -> Result {
    let sites: Vec<_> = waiting.iter().filter_map(Weak::upgrade).collect();
    let ids: Vec<_> = sites.iter().map(|site| site.info.id).collect();
    for (site, source) in sites.iter().zip(wit::symbols::sources(&ids)?) {
        site.source.get_or_init(|| source);
    }
    waiting.clear();
    Ok(())
}

impl Deref for Site {
    type Target = SiteInfo;

    fn deref(&self) -> &SiteInfo {
        &self.0.info
    }
}

/// The lines that can be probed in the functions at a place.
pub fn lines(place: &str) -> Result<Vec<Source>> {
    Ok(wit::symbols::lines(place)?)
}

/// The fields or cases of a type, such as `struct sk_buff` or `nf_conntrack:enum ip_conntrack_info`.
pub fn members(type_name: &str) -> Result<Vec<Member>> {
    Ok(wit::symbols::members(type_name)?)
}
