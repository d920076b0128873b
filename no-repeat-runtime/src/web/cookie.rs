//! Reads a request's cookies, and classifies them. The lists are part of the key format.

use super::{
    head::Head,
    names::{CSRF_WORDS, VISITOR_ID_WORDS, contains_any, is_flag_value, is_personal},
};

/// The cookies that analytics scripts, load balancers and bot filters rewrite between two clicks.
/// `*` matches text with none of [`SESSION_WORDS`], and `#` a hexadecimal id.
const VOLATILE_PATTERNS: &str = "_ga_* _gat _gat_* _gac_* _gcl_* _dc_gtm_* __utm* _clsk _uetsid* _uetvid* \
    _uetmsclkid _hjid _hjfirstseen _hjtldtest _hjsession_# _hjsessionuser_# _hjsessionresumed \
    _hjabsolutesessioninprogress _hjincludedinsessionsample* _hjincludedinpageviewsample* \
    _pk_id* _pk_ses.* _pk_ref* _pk_cvar* _pk_hsr* _pk_testcookie* _sp_id.* _sp_ses.* _dd_s _dd_s_v# \
    __hstc __hssc __hssrc __hs_* mp_*_mixpanel amp_# amp_mktg_# amp_test* ph_*_posthog hm_lpvt_# hm_lvt_# \
    cnzzdata# sensorsdata2015* sensorsdata2015session utag_main* ttcsid ttcsid_* s_sq s_ppv s_ppvl s_nr \
    s_nr# optanonconsent optanonalertboxclosed intercom-session-* intercom-id-* intercom-device-id-* \
    __stripe_sid awsalb awsalbcors awsalbtg awsalbtgcors awsalbapp-# awselb awselbcors aws-waf-token \
    arraffinity arraffinitysamesite gclb serverid bigipserver* acw_tc ingresscookie __cf_bm __cflb \
    __cfruid __cfduid __cfseq* __cfwaitingroom* _cfuvid cf_clearance bm_s bm_sc bm_so bm_ss bm_sv bm_sz \
    bm_mi bm_lso _abck ak_bmsc datadome _px _px# _pxhd _pxvid _pxff_* incap_ses_# nlbi_# reese84 _flash";
/// A cookie whose name contains one of these could be a session, however short its value.
const SESSION_WORDS: &str =
    "sess -sid- auth token jwt login logged user ident remember -key- -host- -secure-";
/// A cookie whose name contains one of these is not a session, however long its value.
const PREFERENCE_WORDS: &str = "lang locale culture theme consent gdpr privacy pref setting currency timezone -tz- country region";
/// A shorter value is too easy to guess to be a session id.
const MIN_SESSION_ID_LENGTH: usize = 16;

/// One `name=value` pair of the `Cookie` header.
pub(super) struct Cookie<'a> {
    /// In lower case.
    pub name: String,
    value: &'a [u8],
    /// The pair as it was sent.
    pub pair: &'a [u8],
}

/// The request's cookies, sorted. HTTP/2 may send each in a header line of its own.
pub(super) fn read_cookies(head: &impl Head) -> Vec<Cookie<'_>> {
    let lines = head.header_lines("cookie");
    let pairs = lines.flat_map(|line| line.split(|byte| *byte == b';').map(<[u8]>::trim_ascii));
    let mut cookies: Vec<_> = pairs
        .filter(|pair| !pair.is_empty())
        .map(Cookie::new)
        .collect();
    cookies.sort_unstable_by_key(|cookie| cookie.pair);
    cookies
}

impl<'a> Cookie<'a> {
    fn new(pair: &'a [u8]) -> Self {
        let mut halves = pair.splitn(2, |byte| *byte == b'=');
        let name = String::from_utf8_lossy(halves.next().unwrap_or_default());
        Self {
            name: name.to_ascii_lowercase(),
            value: halves.next().unwrap_or_default(),
            pair,
        }
    }

    /// Whether a third party rewrites it between two clicks.
    pub fn is_volatile(&self) -> bool {
        // Application Insights' value has fields between bars. An app may use the name too.
        if self.name == "ai_session" {
            return self.value.contains(&b'|') || self.value.windows(3).any(|text| text == b"%7C");
        }
        (VOLATILE_PATTERNS.split(' ')).any(|pattern| matches_pattern(&self.name, pattern))
    }

    pub fn is_csrf_token(&self) -> bool {
        contains_any(&self.name, CSRF_WORDS)
    }

    /// Whether it tells visitors apart, but may be replaced within one session.
    pub fn is_visitor_marker(&self) -> bool {
        self.is_csrf_token() || contains_any(&self.name, VISITOR_ID_WORDS)
    }

    /// Whether it identifies one person. `id` does, but `tenant_id` is shared by many.
    pub fn is_personal(&self) -> bool {
        is_personal(&self.name, self.value)
            && (!self.name.ends_with("_id") || self.name.contains("sess"))
    }

    /// Whether it could be the app's session cookie.
    pub fn could_be_session(&self) -> bool {
        let is_preference = contains_any(&self.name, PREFERENCE_WORDS);
        let looks_like_session =
            self.value.len() >= MIN_SESSION_ID_LENGTH || contains_any(&self.name, SESSION_WORDS);
        looks_like_session
            && !is_preference
            && !is_flag_value(self.value)
            && !self.is_visitor_marker()
    }
}

/// Whether `name` matches one of [`VOLATILE_PATTERNS`].
fn matches_pattern(name: &str, pattern: &str) -> bool {
    if name.as_bytes().first() != pattern.as_bytes().first() {
        return false;
    }
    if let Some(prefix) = pattern.strip_suffix('#') {
        let id = name
            .strip_prefix(prefix)
            .and_then(|rest| rest.split('_').next());
        return id
            .is_some_and(|id| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit()));
    }
    match pattern.split_once('*') {
        Some((prefix, suffix)) => (name.strip_prefix(prefix))
            .and_then(|rest| rest.strip_suffix(suffix))
            .is_some_and(|middle| !contains_any(middle, SESSION_WORDS)),
        None => name == pattern,
    }
}
