//! Takes over the terminal, and gives it back as it was.

use std::io::{self, BufWriter, Stdout};
use std::mem::ManuallyDrop;
use std::sync::mpsc::SyncSender;

use ratatui::Frame;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::{cursor, execute, terminal};
use ratatui::layout::Size;
use tokio::signal::unix::{SignalKind, signal};

use super::sink::Message;
use crate::host::sys::signals::stop_until_continued;

/// It is restored when this is dropped. ratatui's own drop would panic on a terminal that has gone.
pub struct Terminal(ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>);

impl Terminal {
    /// Keys go to `messages` from then on.
    pub fn open(messages: SyncSender<Message>) -> io::Result<Self> {
        let backend = CrosstermBackend::new(BufWriter::new(io::stdout()));
        let opened = Self(ManuallyDrop::new(ratatui::Terminal::new(backend)?));
        // A panic's message would be lost with the screen.
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            leave();
            report_panic(panic);
        }));
        enter()?;
        std::thread::Builder::new().name("perfweave-keys".into()).spawn(move || {
            while let Ok(event) = event::read() {
                let _ = messages.send(if let Event::Key(key) = event {
                    Message::Key(key)
                } else {
                    Message::Resize
                });
            }
            let _ = messages.send(Message::Quit);
        })?;
        Ok(opened)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.0.draw(draw).map(drop)
    }

    pub fn size(&self) -> io::Result<Size> {
        self.0.size()
    }

    /// Returns when the shell has continued the process.
    pub fn suspend(&mut self) -> io::Result<()> {
        leave();
        stop_until_continued();
        enter()?;
        // This has all of the next frame drawn.
        let area = self.size()?.into();
        self.0.resize(area)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        leave();
    }
}

fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), terminal::EnterAlternateScreen, cursor::Hide)
}

/// A terminal that has gone cannot be restored, and needs no message.
fn leave() {
    restore_modes();
    let _ = execute!(io::stdout(), terminal::LeaveAlternateScreen, cursor::Show);
}

/// It writes nothing, and so never waits.
pub fn restore_modes() {
    let _ = terminal::disable_raw_mode();
}

/// These two would otherwise end or stop the process with the terminal still taken.
pub fn forward_signals(messages: &SyncSender<Message>) -> io::Result<()> {
    let (mut quit, mut stop) =
        (signal(SignalKind::quit())?, signal(SignalKind::from_raw(libc::SIGTSTP))?);
    let messages = messages.clone();
    tokio::spawn(async move {
        loop {
            let _ = messages.try_send(tokio::select! {
                _ = quit.recv() => Message::Quit,
                _ = stop.recv() => Message::Suspend,
            });
        }
    });
    Ok(())
}
