//! Writes a target's first inputs into a folder.

fn main() -> std::io::Result<()> {
    let [_, name, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err(std::io::Error::other("give a target and a folder"));
    };
    let target = ostraca_fuzz::TARGETS.iter().find(|target| target.name == name);
    let seeds = (target.ok_or_else(|| std::io::Error::other("there is no such target"))?.seeds)();
    (0..).zip(seeds).try_for_each(|(at, seed)| std::fs::write(format!("{folder}/seed-{at}"), seed))
}
