//! What a real backend answered when it was asked about some requests.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Mutex};

use kernspan_tests::{Answer, Heard, Receiver, in_repository};
use prost::Message;

use super::explain;
use super::two_engines::Run;

#[derive(Clone, Message)]
pub struct Recording {
    /// Empty unless the requests are those of two engines.
    #[prost(message, required, tag = 1)]
    pub run: Run,
    /// By the path and the query.
    #[prost(btree_map = "string, message", tag = 2)]
    pub answers: BTreeMap<String, Recorded>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Recorded {
    #[prost(uint32, tag = 1)]
    pub status: u32,
    #[prost(string, tag = 2)]
    pub content_type: String,
    #[prost(bytes = "vec", tag = 3)]
    pub body: Vec<u8>,
}

impl Recorded {
    fn answer(&self) -> Answer {
        let headers = vec![("content-type", self.content_type.clone())];
        Answer::Reply(self.status as u16, headers, self.body.clone())
    }
}

/// An id that no backend has.
pub const UNKNOWN: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

impl Recording {
    pub fn read(name: &str) -> Self {
        let file = File::open(in_repository("tests/e2e/recordings").join(file_name(name))).unwrap();
        Self::decode(&zstd::decode_all(file).unwrap()[..]).unwrap()
    }

    /// Asks the backend at `url` about `run`, and asserts that the causes are right.
    pub fn check(name: &str, run: Run, flag: &str, url: &str) {
        run.wait_for(&[flag, url]);
        Self::make(name, run.clone(), url, |url| {
            run.assert_causes(&[flag, url]);
            explain(&[flag, url], run.trace("last")).run().succeeded();
            explain(&[flag, url], UNKNOWN).run().said_once("has no trace");
        });
    }

    /// Gives `ask` a URL that leads to `url`. If `RECORDINGS` names a folder, the answers are saved there.
    pub fn make(name: &str, run: Run, url: &str, ask: impl FnOnce(&str)) {
        let answers = Arc::new(Mutex::new(BTreeMap::new()));
        let (url, heard_answers) = (url.to_owned(), Arc::clone(&answers));
        let proxy = Receiver::of_queries(None, move |heard| {
            let recorded = forward(&url, heard);
            heard_answers.lock().unwrap().insert(heard.target.clone(), recorded.clone());
            recorded.answer()
        });
        ask(&proxy.url());
        if let Some(folder) = std::env::var_os("RECORDINGS") {
            let answers = answers.lock().unwrap().clone();
            let file = File::create(Path::new(&folder).join(file_name(name))).unwrap();
            zstd::stream::copy_encode(&Self { run, answers }.encode_to_vec()[..], file, 19)
                .unwrap();
        }
    }

    /// What the backend answered to this path and query.
    pub fn answer(&self, target: &str) -> Answer {
        let unknown = || Answer::Reply(500, Vec::new(), format!("record anew: {target}").into());
        self.answers.get(target).map_or_else(unknown, Recorded::answer)
    }

    /// Stands in for the backend.
    pub fn replay(&self) -> Receiver {
        self.replay_with(|_, _| None)
    }

    /// The same, except where `instead` has an answer.
    pub fn replay_with(
        &self,
        instead: impl Fn(&Self, &Heard) -> Option<Answer> + Send + 'static,
    ) -> Receiver {
        let this = self.clone();
        Receiver::of_queries(None, move |heard| {
            instead(&this, heard).unwrap_or_else(|| this.answer(&heard.target))
        })
    }
}

fn file_name(name: &str) -> String {
    format!("fetched-{name}.pb.zst")
}

fn forward(url: &str, heard: &Heard) -> Recorded {
    let request = ureq::get(format!("{url}{}", heard.target));
    let request = request.header("accept", &heard.headers["accept"]);
    let mut answer =
        request.config().proxy(None).http_status_as_error(false).build().call().unwrap();
    let content_type = answer.headers().get("content-type").map_or("", |it| it.to_str().unwrap());
    Recorded {
        status: answer.status().as_u16().into(),
        content_type: content_type.to_owned(),
        body: answer.body_mut().read_to_vec().unwrap(),
    }
}
