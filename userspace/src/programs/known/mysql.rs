//! MySQL and MariaDB: how their locks look on a stack.

use super::description::{KnownWait, LockBuilder};

/// A stripped build hides InnoDB's functions, and may export that of the metadata lock.
pub static MYSQL_LOCKS: LockBuilder = LockBuilder {
    files: &["mysqld", "mariadbd"],
    locks: &[
        KnownWait {
            software: "InnoDB",
            name: "table_lock",
            description: "a table lock of InnoDB",
            functions: &[
                "lock_table_for_trx",
                "row_lock_table",
                "row_lock_table_autoinc_for_mysql",
            ],
            is_passed_on: true,
        },
        KnownWait {
            software: "InnoDB",
            name: "row_lock",
            description: "a row lock of InnoDB",
            functions: &["lock_wait", "lock_wait_suspend_thread"],
            is_passed_on: true,
        },
        KnownWait {
            software: "MySQL",
            name: "metadata_lock",
            description: "a metadata lock of MySQL or MariaDB",
            functions: &["MDL_wait::timed_wait"],
            is_passed_on: true,
        },
    ],
};
